//! Answering operators' questions about what is stored, and making their changes.

use tds_amqp as amqp;
use tds_config::stored::{Prepared, Rules, Seen};
use tds_wire::{
    Message, Properties,
    control::to_json,
    stored::{Answer, Change, Changed, MAX_QUESTION, Question, Refusal},
    topology,
};

use super::{Asked, Keeper};
use crate::serve::utc_now;

/// Each try that fails means that another dispatcher's change was made.
const TRIES: usize = 50;

impl Keeper {
    pub(super) async fn answer(
        &mut self,
        Asked { message, outdated_peer }: Asked,
    ) -> amqp::Result<()> {
        let Message { properties, body, .. } = message;
        let question = match body.len() {
            ..=MAX_QUESTION => serde_json::from_slice(&body).map_err(|error| error.to_string()),
            _ => Err(format!("it takes more than {MAX_QUESTION} bytes")),
        };
        let answer = match (question, outdated_peer) {
            (Err(cause), _) => refused(format!("the dispatcher cannot read the request: {cause}")),
            (Ok(Question::Check(_) | Question::Change { .. }), Some(peer)) => {
                Answer::Later(format!(
                    "the dispatcher {peer} is of an earlier version, and would ignore the change: \
                 replace it first"
                ))
            }
            (Ok(question), _) => self.answer_to(question, properties.user_id.as_deref()).await?,
        };
        // An operator must not be able to make the dispatcher write to just any queue.
        if let Some(queue) = properties.reply_to.filter(|queue| topology::is_server_named(queue)) {
            let properties =
                Properties { correlation_id: properties.correlation_id, ..Properties::default() };
            tokio::spawn(self.replies.publish(Message::to_queue(
                queue,
                properties,
                to_json(&answer),
            )));
        }
        Ok(())
    }

    async fn answer_to(&mut self, question: Question, user: Option<&str>) -> amqp::Result<Answer> {
        if let Question::ShowDomain { .. }
        | Question::FindSchedule(_)
        | Question::ListDomains { after: None }
        | Question::ListSchedules { after: None, .. } = question
        {
            self.catch_up().await?;
        }
        let (config, stored) = (self.process.config.borrow().clone(), self.stream.log.stored());
        Ok(match question {
            Question::RollCall => Answer::Here(self.process.id.to_string()),
            Question::Check(changes) => {
                self.prepare(&changes).map_or_else(Answer::Refused, |it| changed(&it))
            }
            Question::Change { id, changes } => match user {
                // The broker has checked it against the user who is logged in.
                Some(user) => self.change(id, &changes, user).await?,
                None => refused("a change needs the property user_id, for the log".into()),
            },
            Question::ShowDomain { domain, pool } => stored
                .report(&domain, pool.as_deref(), &config)
                .map_or_else(Answer::Refused, Answer::Domain),
            Question::ListDomains { after } => {
                Answer::Domains(stored.list_domains(after.as_deref()))
            }
            Question::ListPlans => {
                Answer::Plans(config.plan_names().map(|it| it.to_string()).collect())
            }
            Question::FindSchedule(filter) => match stored.find_schedule(&filter, &config) {
                Ok((id, pool)) => Answer::Found { pool, domain: id.domain, name: id.name },
                Err(refusal) => Answer::Refused(refusal),
            },
            Question::ListSchedules { filter, after } => Answer::Schedules(stored.list_schedules(
                &filter,
                after.as_deref(),
                &config,
                utc_now(),
            )),
        })
    }

    fn prepare(&self, changes: &[Change]) -> Result<Prepared, Refusal> {
        let (config, pools) = (self.process.config.borrow().clone(), self.pools.borrow().clone());
        let rules = Rules { config: &config, pools: &pools, now: utc_now() };
        self.stream.log.stored().prepare(changes, &rules)
    }

    async fn change(&mut self, id: u64, changes: &[Change], user: &str) -> amqp::Result<Answer> {
        let mut is_caught_up = false;
        for _ in 0..TRIES {
            if let Some(records) = self.stream.log.made(id) {
                return Ok(Answer::Changed(Changed { changed: records, ..Changed::default() }));
            }
            let prepared = match self.prepare(changes) {
                Ok(prepared) => prepared,
                Err(refusal) if is_caught_up => return Ok(Answer::Refused(refusal)),
                // It may rest on a change that another dispatcher has only just made.
                Err(_) => {
                    self.catch_up().await?;
                    is_caught_up = true;
                    continue;
                }
            };
            // Even one that changes nothing is written, since only that shows that it is so.
            self.stream.append(self.stream.log.change(id, user, &prepared)).await?;
            let is_its_end = |seen: &Seen| matches!(seen, Seen::Change { id: other, .. } | Seen::Overtaken { id: other } if *other == id);
            if let Seen::Change { .. } = self.read_until(is_its_end).await? {
                return Ok(changed(&prepared));
            }
        }
        Ok(Answer::Later("too many other changes are being made".into()))
    }

    /// Afterwards it knows every change that any dispatcher had confirmed.
    async fn catch_up(&mut self) -> amqp::Result<()> {
        let marker = rand::random();
        self.stream.append(self.stream.log.marker(marker)).await?;
        self.read_until(|seen| *seen == Seen::Marker(marker)).await.map(drop)
    }

    async fn read_until(&mut self, is_last: impl Fn(&Seen) -> bool) -> amqp::Result<Seen> {
        loop {
            let seen = amqp::in_time("reading the stored settings", self.stream.next()).await?;
            let seen = self.follow(seen)?;
            if is_last(&seen) {
                return Ok(seen);
            }
        }
    }
}

fn changed(prepared: &Prepared) -> Answer {
    let unknown_pools = prepared.unknown_pools.iter().map(|pool| pool.to_string()).collect();
    Answer::Changed(Changed { changed: prepared.changed(), unknown_pools })
}

fn refused(reason: String) -> Answer {
    Answer::Refused(Refusal { index: 0, reason, is_missing: false })
}
