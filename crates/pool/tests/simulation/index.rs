//! The stream of the pool's index, and an operator who asks about tasks all the time.

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tds_pool::{
    Input,
    index::{Chunk, Report, Request},
};
use tds_scheduler::Micros;
use tds_wire::lookup::{Answer, Question};

use crate::scenario::Plan;

/// An unreliable stream keeps this many chunks.
const MOST_CHUNKS: usize = 12;

#[derive(Debug, PartialEq)]
pub(crate) struct Index {
    /// It loses one chunk in four, and its chunks soon expire.
    is_unreliable: bool,
    /// Whether the operator also ends delays.
    starts: bool,
    random: StdRng,
    chunks: VecDeque<Chunk>,
    /// Each is numbered by its place here.
    pub(crate) questions: Vec<Asked>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Asked {
    pub(crate) task: usize,
    pub(crate) at: Micros,
    pub(crate) answer: Option<Answer>,
}

impl Index {
    pub(crate) fn new(seed: u64, is_unreliable: bool, starts: bool) -> Self {
        let (chunks, questions) = Default::default();
        Self { is_unreliable, starts, random: StdRng::seed_from_u64(seed), chunks, questions }
    }

    /// Does some of what a dispatcher has asked for, and returns what that dispatcher hears next.
    pub(crate) fn step(
        &mut self,
        requests: &mut VecDeque<Request>,
        plans: &[Plan],
        now: Micros,
    ) -> Vec<Input> {
        let mut inputs = Vec::new();
        for request in requests.drain(..self.random.random_range(0..=requests.len())) {
            inputs.push(Input::Index(self.carry_out(request)));
            while self.is_unreliable && self.chunks.len() > MOST_CHUNKS {
                inputs.extend(self.chunks.pop_front().map(|it| Input::Index(Report::Expiring(it))));
            }
        }
        // Each question costs a turn.
        if !self.starts && !self.random.random_ratio(1, 16) {
            return inputs;
        }
        let task = self.random.random_range(0..plans.len());
        let is_start = self.starts && self.random.random_ratio(1, 10);
        let question = if is_start { Question::Start } else { Question::Show };
        let (token, domain) = (self.questions.len() as u64, plans[task].domain.to_string());
        self.questions.push(Asked { task, at: now, answer: None });
        inputs.push(Input::LookUp(token, domain.parse().ok(), question(task.to_string().into())));
        inputs
    }

    fn carry_out(&mut self, request: Request) -> Report {
        match request {
            Request::Append(chunk) if self.is_unreliable && self.random.random_ratio(1, 4) => {
                Report::Lost(chunk.size())
            }
            Request::Append(chunk) => {
                self.chunks.extend(Chunk::from_body(&chunk.to_body()));
                Report::Stored(chunk.size())
            }
            Request::Search(mut search) => {
                self.chunks.iter().rev().for_each(|chunk| search.read(chunk));
                Report::Searched(search, None)
            }
        }
    }
}
