//! An operator's calls for schedules. Any dispatcher knows their definitions, and only a pool's owner
//! what became of their ticks.

use std::{collections::BTreeMap, time::Duration};

use tds_wire::{
    DomainName, Name,
    control::{self, Command, Covered, FromAnswer, LastTicks, Request},
    stored::{Answer, Change, Question},
};
use tokio::time::{Instant, sleep};

use super::{Operator, OperatorError, Result, all_pages, unexpected};
use crate::{Changed, ListedSchedule, Page, ScheduleDefinition, ScheduleFilter};

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

impl Operator {
    /// Stores a schedule, in place of the one with the same domain and name. To store the same one
    /// again changes nothing.
    pub async fn set_schedule(&self, schedule: ScheduleDefinition) -> Result<Changed> {
        self.set_schedules([schedule]).await
    }

    /// Stores any number of schedules. If one is invalid, none is stored.
    pub async fn set_schedules(
        &self,
        schedules: impl IntoIterator<Item = ScheduleDefinition>,
    ) -> Result<Changed> {
        self.change(schedules.into_iter().map(Change::SetSchedule).collect()).await
    }

    /// Removes the one stored schedule that matches. The filter needs a name, and also a domain if
    /// several have a schedule of that name.
    pub async fn delete_schedule(&self, which: ScheduleFilter) -> Result<()> {
        self.change(vec![Change::DeleteSchedule(which)]).await.map(drop)
    }

    /// Submits the task of the one schedule that matches, now and whatever its `overlap` says.
    pub async fn run_schedule(&self, which: ScheduleFilter) -> Result<()> {
        let Answer::Found { pool, domain, name } = self.ask(&Question::FindSchedule(which)).await?
        else {
            return Err(unexpected());
        };
        let request = Request {
            command: Command::RunSchedule(name),
            pool: Some(pool.clone()),
            domain: Some(domain),
        };
        // A new schedule reaches its pool a moment later, and that may first have to be created.
        let deadline = Instant::now() + self.timeout;
        while Instant::now() < deadline {
            if let Some(Covered { tasks: 1.. }) = self.ask_owner(&request).await? {
                return Ok(());
            }
            sleep(ASK_AGAIN_AFTER).await;
        }
        Err(OperatorError::InDoubt(tds_amqp::AskError::NoOwner(pool).to_string()))
    }

    /// The schedules that match, the file's too, in the order of their domains and names.
    pub async fn list_schedules(&self, filter: &ScheduleFilter) -> Result<Vec<ListedSchedule>> {
        all_pages(|after| self.schedules_page(filter, after)).await
    }

    /// A part of [`Self::list_schedules`]: the first, or the one that a page's `next` names.
    pub async fn schedules_page(
        &self,
        filter: &ScheduleFilter,
        after: Option<String>,
    ) -> Result<Page<ListedSchedule>> {
        let question = Question::ListSchedules { filter: filter.clone(), after };
        let Answer::Schedules(mut page) = self.ask(&question).await? else {
            return Err(unexpected());
        };
        let mut by_pool = BTreeMap::<Name, (Vec<_>, Vec<_>)>::new();
        for listed in &mut page.items {
            let ScheduleDefinition { name, pool, domain, .. } = &listed.definition;
            if let (Ok(pool), Ok(domain), Ok(name)) =
                (pool.parse(), DomainName::new(domain), DomainName::new(name))
            {
                let (ids, schedules) = by_pool.entry(pool).or_default();
                ids.push((domain, name));
                schedules.push(listed);
            }
        }
        for (pool, (ids, schedules)) in by_pool {
            let request = Request { command: Command::Ticks(ids), pool: Some(pool), domain: None };
            // A pool that has no owner just now leaves its last ticks blank.
            let Some(LastTicks { ticks }) = self.ask_owner(&request).await? else { continue };
            for (listed, tick) in schedules.into_iter().zip(ticks) {
                (listed.last, listed.result, listed.skipped) = (tick.at, tick.result, tick.skipped);
            }
        }
        Ok(page)
    }

    async fn ask_owner<T: FromAnswer>(&self, request: &Request) -> Result<Option<T>> {
        let answer: Option<control::Answer> = self.link().await?.ask_owner(request).await?;
        Ok(answer.and_then(T::from_answer))
    }
}
