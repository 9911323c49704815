//! The questions about tasks that have no answer yet, and the sending of answers.

use std::collections::BTreeMap;

use foldhash::HashMap;
use tds_scheduler::{Micros, SECOND};
use tds_wire::{
    DomainName, Message,
    lookup::{Answer, Asked, Question},
    record::TaskResult,
};

use crate::{
    Operation, Output,
    context::Context,
    index::{Chunk, Request, Search},
    share,
};

const MAX_SEARCHES: usize = 4096;
const MAX_SEARCHES_PER_DOMAIN: usize = 128;
/// How long a question waits for the index. One about a task in memory can do without it.
const PATIENCE: Micros = 3 * SECOND;
const PATIENCE_IF_IN_MEMORY: Micros = SECOND / 2;
/// Past this many bytes of unconfirmed answers, no large one is sent. Past twice as many, none is.
const MAX_UNCONFIRMED: usize = 24 << 20;
const LARGE: usize = 64 << 10;

#[derive(Debug)]
pub(crate) enum Asker {
    Client(Asked),
    /// The number comes back with the answer.
    Operator(u64),
}

/// A question about one task.
#[derive(Debug)]
pub(crate) struct OpenQuestion {
    pub(crate) asker: Asker,
    pub(crate) question: Question,
    /// It reads the records that are written while a copy of it reads the earlier ones.
    pub(crate) search: Search,
    gives_up: Micros,
}

#[derive(Debug, Default)]
pub(crate) struct Questions {
    last_number: u64,
    open: BTreeMap<u64, OpenQuestion>,
    open_by_domain: HashMap<DomainName, usize>,
    /// Answers that are true only once the journal has their batch.
    awaiting_journal: BTreeMap<u64, (Asker, Answer)>,
    unconfirmed: usize,
}

impl Questions {
    /// Begins a search for the records that have a stamp of `since` or later.
    pub(crate) fn search(
        &mut self,
        (asker, question): (Asker, Question),
        domain: DomainName,
        (since, is_in_memory): (Micros, bool),
        cx: &mut Context,
    ) {
        let Some(which) = question.which().cloned() else { return };
        let own = self.open_by_domain.get(&domain).copied().unwrap_or(0);
        let total = self.open.len();
        if own >= MAX_SEARCHES_PER_DOMAIN
            || total >= 2 * MAX_SEARCHES
            || !share::has_room(own, total, MAX_SEARCHES)
        {
            return self.put_off(asker, "the domain has too many look-ups under way", cx);
        }
        self.open_by_domain.insert(domain.clone(), own + 1);
        self.last_number += 1;
        let search = Search::new(self.last_number, domain, which, since);
        cx.outputs.push(Output::Index(Request::Search(search.clone().into())));
        let gives_up = cx.now + if is_in_memory { PATIENCE_IF_IN_MEMORY } else { PATIENCE };
        self.open.insert(self.last_number, OpenQuestion { asker, question, search, gives_up });
    }

    /// Call it with each chunk that goes to the stream.
    pub(crate) fn read(&mut self, chunk: &Chunk) {
        self.open.values_mut().for_each(|open| open.search.read(chunk));
    }

    /// `None` if the search has been given up.
    pub(crate) fn close(&mut self, number: u64) -> Option<OpenQuestion> {
        let open = self.open.remove(&number)?;
        let domain = open.search.domain();
        match self.open_by_domain.get_mut(domain) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.open_by_domain.remove(domain),
        }
        Some(open)
    }

    /// Those whose searches have taken too long. For an owner that is leaving, that is all.
    pub(crate) fn close_overdue(&mut self, cx: &mut Context) -> Vec<OpenQuestion> {
        let open = self.open.iter();
        let overdue = open.filter(|(_, it)| !cx.is_running() || cx.has_come(it.gives_up));
        let overdue = Vec::from_iter(overdue.map(|(&number, _)| number));
        overdue.into_iter().filter_map(|number| self.close(number)).collect()
    }

    pub(crate) fn answer(&mut self, asker: Asker, answer: Answer, cx: &mut Context) {
        match asker {
            Asker::Operator(token) => cx.outputs.push(Output::LookedUp(token, answer)),
            Asker::Client(asked) => self.send(asked.reply(&answer), &asked, cx),
        }
    }

    pub(crate) fn put_off(&mut self, asker: Asker, reason: &str, cx: &mut Context) {
        self.answer(asker, Answer::Later(reason.into()), cx);
    }

    pub(crate) fn answer_with_result(
        &mut self,
        asked: &Asked,
        result: TaskResult,
        cx: &mut Context,
    ) {
        self.send(asked.reply_with_result(result), asked, cx);
    }

    pub(crate) fn answer_once_journaled(&mut self, asker: Asker, answer: Answer, cx: &mut Context) {
        self.last_number += 1;
        self.awaiting_journal.insert(self.last_number, (asker, answer));
        cx.after_commit.questions.push(self.last_number);
    }

    pub(crate) fn note_journaled(&mut self, number: u64, cx: &mut Context) {
        if let Some((asker, answer)) = self.awaiting_journal.remove(&number) {
            self.answer(asker, answer, cx);
        }
    }

    pub(crate) fn note_confirmed(&mut self, bytes: usize) {
        self.unconfirmed -= bytes;
    }

    /// An asker who gets no answer asks again.
    fn send(&mut self, mut message: Message, asked: &Asked, cx: &mut Context) {
        if message.size() > LARGE && self.unconfirmed > MAX_UNCONFIRMED {
            message = asked.reply(&Answer::Later("too many large answers are on their way".into()));
        }
        if self.unconfirmed <= 2 * MAX_UNCONFIRMED {
            self.unconfirmed += message.size();
            cx.outputs.push(Output::Publish(Operation::Answer(message.size()), vec![message]));
        }
    }

    pub(crate) fn check(&self) {
        assert_eq!(self.open.len(), self.open_by_domain.values().sum::<usize>());
        assert!(self.open.len() <= 2 * MAX_SEARCHES);
    }
}
