//! All that a pool holds, read and not yet acknowledged.

use tds_amqp as amqp;
use tds_pool::{Drain, Leftovers};
use tds_wire::{
    Message, Name,
    pack::Pack,
    topology::{self, Role},
};

use super::{broker::BrokerAccess, shared_queues, takeover::PoolTakeover};
use crate::cli::{disk_sorter::DiskSorter, queue_scan::QueueScan};

/// The message that a record was in, as an index of [`UnackedMessages::messages`]. `None` is the journal.
pub(super) type MessageIndex = Option<usize>;

type Reader = fn(&mut Drain, &Message) -> Leftovers;

pub(super) struct PoolContents {
    /// A pack of one `Inbound` for each task, by its place in the order of arrival.
    pub(super) tasks: DiskSorter<(u64, MessageIndex)>,
    pub(super) unacked: UnackedMessages,
}

#[derive(Default)]
pub(super) struct UnackedMessages {
    scans: Vec<QueueScan>,
    messages: Vec<UnackedMessage>,
}

struct UnackedMessage {
    scan: usize,
    tag: u64,
    /// Its tasks that have no other home yet. `None` if it has to stay until the end.
    unsettled: Option<usize>,
}

impl PoolContents {
    pub(super) async fn take(
        broker: &BrokerAccess,
        takeover: &mut PoolTakeover,
    ) -> anyhow::Result<Self> {
        let PoolTakeover { pool, drain, .. } = takeover;
        shared_queues::run(broker, pool, drain).await?;
        let mut queues = topology::pool_queues(pool, []);
        // While domains move back from the second intake, that one has their older tasks.
        let [_, later_intake] = drain.intakes();
        queues.sort_by_key(|(role, queue)| (*role, *queue == later_intake));

        let mut contents = Self { tasks: DiskSorter::new()?, unacked: UnackedMessages::default() };
        contents.add(&drain.take_journal(), None)?;
        for (role, queue) in queues {
            let read: Reader = match role {
                Role::Lane(_) => Drain::read_lane,
                Role::Endings | Role::Inbox => Drain::read_inbox,
                Role::Intake => Drain::read_intake,
                Role::Outcomes => |drain, message| {
                    drain.read_outcomes(message);
                    Leftovers::default()
                },
                Role::Workers | Role::DeadLetters | Role::Index | Role::Journal => continue,
            };
            let Some(mut scan) = QueueScan::start(&broker.consuming, &queue.name).await? else {
                continue;
            };
            while let Some(delivery) = scan.next().await? {
                let leftovers = read(drain, &delivery.message);
                let UnackedMessages { scans, messages } = &mut contents.unacked;
                let tasks = leftovers.records.len();
                let unsettled = (tasks > 0 && !leftovers.has_cancels).then_some(tasks);
                let origin = Some(messages.len());
                messages.push(UnackedMessage { scan: scans.len(), tag: delivery.tag, unsettled });
                contents.add(&leftovers, origin)?;
            }
            contents.unacked.scans.push(scan);
        }
        Ok(contents)
    }

    fn add(&mut self, leftovers: &Leftovers, origin: MessageIndex) -> anyhow::Result<()> {
        let mut records = leftovers.records.iter();
        records.try_for_each(|(place, record)| {
            self.tasks.push((*place, origin), &Pack::single(record))
        })
    }
}

impl UnackedMessages {
    /// Counts the messages that have come for the pool since its queues were read.
    pub(super) async fn arrivals(
        &mut self,
        broker: &BrokerAccess,
        pool: &Name,
    ) -> amqp::Result<u64> {
        let (inputs, mut messages) = (topology::pool_inputs(pool).map(|(_, queue)| queue), 0);
        for queue in &inputs {
            let state = broker.channels.probe(&queue.name).await?;
            messages += u64::from(state.unwrap_or_default().ready);
        }
        for scan in &mut self.scans {
            if inputs.iter().any(|queue| queue.name == scan.queue()) {
                messages += scan.late_arrivals();
            }
        }
        Ok(messages)
    }

    /// These tasks are safe elsewhere. Removes the messages that have no other.
    pub(super) async fn settled(&mut self, origins: Vec<MessageIndex>) -> anyhow::Result<()> {
        let mut emptied = Vec::new();
        for index in origins.into_iter().flatten() {
            if let Some(unsettled) = &mut self.messages[index].unsettled {
                *unsettled -= 1;
                emptied.extend((*unsettled == 0).then_some(index));
            }
        }
        self.remove(emptied).await
    }

    /// Removes the cancels, outcomes and markers, which are needed as long as any task is left.
    pub(super) async fn remove_the_rest(&mut self) -> anyhow::Result<()> {
        let rest =
            (0..self.messages.len()).filter(|&index| self.messages[index].unsettled.is_none());
        self.remove(rest.collect()).await
    }

    async fn remove(&mut self, indexes: Vec<usize>) -> anyhow::Result<()> {
        for (number, scan) in self.scans.iter_mut().enumerate() {
            let messages = indexes.iter().map(|&index| &self.messages[index]);
            scan.take(messages.filter(|it| it.scan == number).map(|it| it.tag).collect()).await?;
        }
        Ok(())
    }

    /// Puts back what was not removed.
    pub(super) async fn release(self) -> anyhow::Result<()> {
        for scan in self.scans {
            scan.finish().await?;
        }
        Ok(())
    }
}
