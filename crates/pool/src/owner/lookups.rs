//! From a question to its answer, and keeping the index that answers rely on.

use bytes::Bytes;
use tds_scheduler::micros;
use tds_wire::{
    DomainName,
    lookup::{Answer, Asked, Question, Started, TaskInfo},
    record::{Task, TaskResult},
};

use super::{Owner, finding::Found};
use crate::{
    Output,
    index::{Chunk, Record, Report, Request, Whereabouts},
    keys::TaskKey,
    lifecycle::Cause,
    questions::{Asker, OpenQuestion},
    tasks::State,
};

const CHANGING_OWNER: &str = "the pool is changing its owner";

impl Owner {
    pub(super) fn read_question(&mut self, asked: Asked) {
        match (asked.question(), DomainName::new(&asked.domain)) {
            (Ok(question), Ok(domain)) => self.ask(Asker::Client(asked), Some(domain), question),
            (Err(refusal), _) => self.questions.answer(Asker::Client(asked), refusal, &mut self.cx),
            (_, Err(_)) => {}
        }
    }

    pub(super) fn ask(&mut self, asker: Asker, domain: Option<DomainName>, question: Question) {
        let answer = match (question.which(), domain, self.cx.settings.remember) {
            (None, domain, _) => Answer::List(self.task_list(domain.as_ref())),
            (_, None, _) => Answer::Refused("a question about a task must name its domain".into()),
            (_, _, None) => Answer::Refused(format!(
                "the pool {} has look-up turned off, with remember = \"none\"",
                self.cx.pool
            )),
            _ if !self.cx.is_running() => Answer::Later(CHANGING_OWNER.into()),
            (Some(which), Some(domain), Some(remember)) => {
                let in_memory = self.find_in_memory(&domain, which);
                if in_memory.is_some() && which.uid.is_some() {
                    return self.conclude(asker, &question, in_memory.map(Found::InMemory));
                }
                let is_away =
                    self.domains.find(&domain).is_some_and(|it| self.has_tasks_in_broker(it));
                let since = match in_memory {
                    Some(key) => self.tasks.get(key).arrived_us,
                    None if is_away => 0,
                    None => self.cx.now.saturating_sub(micros(remember)),
                };
                let reach = (since, in_memory.is_some());
                return self.questions.search((asker, question), domain, reach, &mut self.cx);
            }
        };
        self.questions.answer(asker, answer, &mut self.cx);
    }

    pub(super) fn hear_from_index(&mut self, report: Report) {
        match report {
            Report::Stored(bytes) => self.cx.index.note_stored(bytes),
            Report::Lost(bytes) => self.cx.index.note_lost(bytes, self.cx.now),
            Report::Searched(search, failure) => {
                let Some(mut open) = self.questions.close(search.number) else { return };
                open.search.merge(*search);
                self.end_search(open, failure.as_deref());
            }
            Report::Expiring(chunk) => self.renew_records(&chunk),
        }
    }

    pub(super) fn end_slow_searches(&mut self) {
        for open in self.questions.close_overdue(&mut self.cx) {
            let is_leaving = !self.cx.is_running();
            self.end_search(
                open,
                Some(if is_leaving { CHANGING_OWNER } else { "the index is slow" }),
            );
        }
        self.route_events();
    }

    /// It comes last in a turn, which may have made records.
    pub(super) fn send_to_index(&mut self) {
        let due = self.cx.index.chunk_due();
        if due.is_some_and(|due| !self.cx.is_running() || self.cx.has_come(due)) {
            self.cx.index.close_chunk();
        }
        for chunk in self.cx.index.take_chunks() {
            self.questions.read(&chunk);
            self.cx.outputs.push(Output::Index(Request::Append(chunk)));
        }
    }

    fn renew_records(&mut self, chunk: &Chunk) {
        for record in chunk.records() {
            if self.is_true(&record, true) {
                self.cx.index.renew(record, self.cx.now);
            }
        }
    }

    fn end_search(&mut self, open: OpenQuestion, failure: Option<&str>) {
        let OpenQuestion { asker, question, mut search, .. } = open;
        let in_memory = question.which().and_then(|it| self.find_in_memory(search.domain(), it));
        self.cx.index.search_unsent(&mut search);
        // A search that was cut short has still read the newest records, or else none.
        let found = self.choose(in_memory, search.into_found());
        let has_read_all = self.intake.has_caught_up(self.is_congested(), &mut self.cx);
        match failure.or((!has_read_all).then_some(CHANGING_OWNER)) {
            Some(reason) if found.is_none() => self.questions.put_off(asker, reason, &mut self.cx),
            _ => self.conclude(asker, &question, found),
        }
    }

    fn conclude(&mut self, asker: Asker, question: &Question, found: Option<Found>) {
        let Some(found) = found else {
            return self.questions.answer(asker, Answer::Task(None), &mut self.cx);
        };
        let info = self.task_info(&found, matches!(question, Question::Input(_)));
        match (question, &asker, result_of(&found, &info)) {
            (Question::Start(_), ..) if info.state == TaskInfo::DELAYED => self.start(asker, found),
            (Question::Start(_), ..) => {
                let started = Started { was_delayed: false, task: info.into() };
                self.questions.answer(asker, Answer::Started(started), &mut self.cx);
            }
            (Question::Result(_), Asker::Client(asked), Some(result)) => {
                self.questions.answer_with_result(asked, result, &mut self.cx);
            }
            _ => self.questions.answer(asker, Answer::Task(Some(info.into())), &mut self.cx),
        }
    }

    fn start(&mut self, asker: Asker, found: Found) {
        if !self.cx.is_running() {
            return self.questions.put_off(asker, CHANGING_OWNER, &mut self.cx);
        }
        let found = match found {
            Found::InMemory(key) => Ok(Found::InMemory(key)),
            Found::Recorded(record) => self.take_from_tier(record),
        };
        let found = match found {
            Ok(found) => found,
            Err(reason) => {
                return self.questions.answer(asker, Answer::Refused(reason.into()), &mut self.cx);
            }
        };
        let task = match found {
            Found::InMemory(key) => self.end_delay(key),
            Found::Recorded(_) => self.task_info(&found, false),
        };
        let started = Answer::Started(Started { was_delayed: true, task: task.into() });
        self.questions.answer_once_journaled(asker, started, &mut self.cx);
    }

    /// Brings the task's copy into memory, loose. One that has no copy stays where it is.
    fn take_from_tier(&mut self, record: Box<Record>) -> Result<Found, &'static str> {
        let (Some(Whereabouts::Tier(back)), Some(domain)) =
            (record.whereabouts.clone(), self.domains.find(&record.task.domain))
        else {
            return Err("it waits for its retry in a lane, from which it cannot be started early");
        };
        self.cx.last_active = self.cx.now;
        if !self.early_starts.add(&record.task, back, record.is_whole, &mut self.cx) {
            return Err("too many of its domain's tasks were started early in the last hour");
        }
        if !record.is_whole {
            return Ok(Found::Recorded(record));
        }
        let mut task = record.task;
        task.terms.iter_mut().for_each(|terms| terms.mark = None);
        self.tasks.count_back_from_tier(domain, &mut self.cx);
        Ok(Found::InMemory(self.tasks.insert_own(task, domain, &mut self.cx)))
    }

    fn end_delay(&mut self, key: TaskKey) -> TaskInfo {
        let now = self.cx.now;
        // It may leave memory at once, so it is described first.
        let info = self.task_info(&Found::InMemory(key), false);
        // A crash must not bring back the delay with the task's delivery.
        self.tasks.delivery(key).into_iter().for_each(|it| self.tasks.journal_soon(it));
        if self.tasks.state(key) == State::Waiting {
            let verdict = self.judge(key, Cause::Returned);
            self.tasks.get_mut(key).due_us = now;
            self.carry_out(key, verdict);
        } else {
            self.tasks.loosen(key);
            self.tasks.get_mut(key).due_us = now;
            self.advance(key, Cause::Arrived);
        }
        let due = Some(self.moment(now));
        TaskInfo { state: TaskInfo::WAITING.into(), due, starts_in_secs: None, ..info }
    }

    /// Follows an early start for a task that is back from a delay tier. `None` if it is to be dropped.
    pub(super) fn after_early_start(&self, task: Task) -> Option<Task> {
        match self.early_starts.of(&task) {
            Some(start) if start.is_replaced => None,
            Some(_) => Some(Task { due_us: task.due_us.min(self.cx.now), ..task }),
            None => Some(task),
        }
    }
}

/// The result of a task whose output was kept.
fn result_of(found: &Found, info: &TaskInfo) -> Option<TaskResult> {
    let Found::Recorded(record) = found else { return None };
    let Some(Whereabouts::Over(over)) = &record.whereabouts else { return None };
    // A duplicate has no output, and only its result names the other task in full.
    let duplicate_of = over.duplicate_of.clone();
    let output = over.output.clone().or(duplicate_of.as_ref().map(|_| Bytes::new()))?;
    Some(TaskResult { output, duplicate_of, ..info.to_result() }.with_format(over.format()))
}
