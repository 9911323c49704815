//! All that a pool holds, read and not yet acknowledged.

use tds_pool::{Evacuation, Leftovers, MAX_LANES};
use tds_wire::{Message, Name, amqp, pack::Pack, topology};

use super::{
    custody::{Broker, Custody, entrances},
    gather,
};
use crate::cli::{spool::Spool, sweep::Sweep};

/// The message that a record was in, as an index of [`Held::messages`]. `None` is the journal.
pub(super) type Receipt = Option<usize>;

type Reader = fn(&mut Evacuation, &Message) -> Leftovers;

pub(super) struct Inventory {
    /// A pack of one `Inbound` for each task, by its place in the order of arrival.
    pub(super) tasks: Spool<(u64, Receipt)>,
    pub(super) held: Held,
}

#[derive(Default)]
pub(super) struct Held {
    sweeps: Vec<Sweep>,
    messages: Vec<HeldMessage>,
}

struct HeldMessage {
    sweep: usize,
    tag: u64,
    /// Its tasks that have no other home yet. `None` if it has to stay until the end.
    unsettled: Option<usize>,
}

impl Inventory {
    pub(super) async fn take(broker: &Broker, custody: &mut Custody) -> anyhow::Result<Self> {
        let Custody { pool, evacuation, .. } = custody;
        gather::run(broker, pool, evacuation).await?;
        let mut queues: Vec<(topology::Queue, Reader)> = Vec::new();
        for number in 0..MAX_LANES {
            queues.push((topology::lane(pool, number), Evacuation::read_lane));
        }
        queues.push((topology::inbox(pool), Evacuation::read_inbox));
        for intake in evacuation.intakes() {
            queues.push((intake, Evacuation::read_intake));
        }
        // Last, so that running tasks have the most time to finish.
        queues.push((topology::outcomes(pool), |evacuation, message| {
            evacuation.read_outcomes(message);
            Leftovers::default()
        }));

        let mut inventory = Self { tasks: Spool::new()?, held: Held::default() };
        inventory.add(&evacuation.take_journal(), None)?;
        for (queue, read) in queues {
            let Some(mut sweep) = Sweep::start(&broker.consuming, &queue.name).await? else {
                continue;
            };
            while let Some(delivery) = sweep.next().await? {
                let leftovers = read(evacuation, &delivery.message);
                let Held { sweeps, messages } = &mut inventory.held;
                let tasks = leftovers.records.len();
                let unsettled = (tasks > 0 && !leftovers.has_cancels).then_some(tasks);
                let receipt = Some(messages.len());
                messages.push(HeldMessage { sweep: sweeps.len(), tag: delivery.tag, unsettled });
                inventory.add(&leftovers, receipt)?;
            }
            inventory.held.sweeps.push(sweep);
        }
        Ok(inventory)
    }

    fn add(&mut self, leftovers: &Leftovers, receipt: Receipt) -> anyhow::Result<()> {
        let mut records = leftovers.records.iter();
        records.try_for_each(|(place, record)| {
            self.tasks.push((*place, receipt), &Pack::single(record))
        })
    }
}

impl Held {
    /// The messages that have come for the pool since the inventory was taken.
    pub(super) async fn arrivals(&mut self, broker: &Broker, pool: &Name) -> amqp::Result<u64> {
        let (entrances, mut messages) = (entrances(pool), 0);
        for queue in &entrances {
            let state = broker.channels.probe(&queue.name).await?;
            messages += u64::from(state.unwrap_or_default().ready);
        }
        for sweep in &mut self.sweeps {
            if entrances.iter().any(|queue| queue.name == sweep.queue()) {
                messages += sweep.latecomers();
            }
        }
        Ok(messages)
    }

    /// These tasks are safe elsewhere. Removes the messages that have no other.
    pub(super) async fn settled(&mut self, receipts: Vec<Receipt>) -> anyhow::Result<()> {
        let mut emptied = Vec::new();
        for index in receipts.into_iter().flatten() {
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
        for (number, sweep) in self.sweeps.iter_mut().enumerate() {
            let messages = indexes.iter().map(|&index| &self.messages[index]);
            sweep.take(messages.filter(|it| it.sweep == number).map(|it| it.tag).collect()).await?;
        }
        Ok(())
    }

    /// Puts back what was not removed.
    pub(super) async fn release(self) -> anyhow::Result<()> {
        for sweep in self.sweeps {
            sweep.finish().await?;
        }
        Ok(())
    }
}
