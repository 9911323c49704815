//! Weighted fair sharing of worker time.
//!
//! Each account has a *usage*: the worker time charged to it, divided by its weight. Among the
//! accounts that have work, the one with the least usage goes next. The caller charges an estimate
//! when it dispatches a task and the difference as the truth emerges.
//!
//! **The error.** An account is served only while its usage is the least, and serving raises that
//! by one estimate. So two accounts that both stay awake differ in charged usage by at most one
//! estimate, plus what was charged late. They differ in true usage by at most that plus the
//! unfinished part of their running tasks: about `slots × longest task / weight`, however long they
//! compete.
//!
//! **Idleness earns nothing.** An account that wakes is raised to the least usage of those already
//! competing. It then goes first, which is what lets a quiet domain start at the next free slot. An
//! account that wakes with more than that keeps its debt, so resting between tasks gains nothing.

use std::collections::BTreeMap;

/// How many newcomers in a row may pass an account that has waited longer and used no more.
/// Without a limit, an endless stream of new domains would starve the old ones.
const MAX_OVERTAKES: u32 = 16;

/// Nanoseconds of worker time, divided by weight.
type Usage = i128;

/// Ties go to whoever has waited longest.
type Place = (Usage, u64);

/// One competitor. It lives with the caller, so an idle one costs the queue nothing.
#[derive(Clone, Debug)]
pub struct Account {
    weight: f64,
    usage: Usage,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Standing {
    Resting,
    Newcomer(Place),
    Regular(Place),
    /// It is passed over for now, and keeps its place.
    Barred(Place),
}

impl Account {
    pub fn new(weight: f64) -> Self {
        Self { weight, usage: Usage::MIN, standing: Standing::Resting }
    }

    pub fn is_awake(&self) -> bool {
        self.standing != Standing::Resting
    }

    pub fn is_barred(&self) -> bool {
        matches!(self.standing, Standing::Barred(_))
    }
}

/// Orders the accounts that have work. Every call is O(log accounts).
///
/// `id` is the caller's own key for an account, and [`Self::next`] hands it back.
#[derive(Clone, Debug, Default)]
pub struct FairQueue {
    newcomers: BTreeMap<Place, usize>,
    regulars: BTreeMap<Place, usize>,
    barred: BTreeMap<Place, usize>,
    /// Where an account starts when no regular is there to compare with.
    level: Usage,
    turns: u64,
    overtakes: u32,
    awake_weight: f64,
    barred_weight: f64,
}

impl FairQueue {
    /// The account that should be served now.
    pub fn next(&self) -> Option<usize> {
        self.newcomer_or(self.first_regular())
    }

    /// The same, of those that are not barred.
    pub fn next_unbarred(&self) -> Option<usize> {
        self.newcomer_or(self.regulars.first_key_value())
    }

    fn first_regular(&self) -> Option<(&Place, &usize)> {
        self.regulars.first_key_value().into_iter().chain(self.barred.first_key_value()).min()
    }

    fn newcomer_or(&self, regular: Option<(&Place, &usize)>) -> Option<usize> {
        match (self.newcomers.first_key_value(), regular) {
            (Some((new, _)), Some((old, &id))) if self.overtakes >= MAX_OVERTAKES && old < new => {
                Some(id)
            }
            (Some((_, &id)), _) | (None, Some((_, &id))) => Some(id),
            (None, None) => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.newcomers.is_empty() && self.regulars.is_empty() && self.barred.is_empty()
    }

    /// The sum of the weights of the accounts that have work.
    pub fn awake_weight(&self) -> f64 {
        self.awake_weight
    }

    /// The part of that which is barred.
    pub fn barred_weight(&self) -> f64 {
        if self.barred.is_empty() { 0.0 } else { self.barred_weight }
    }

    /// The account has work that could start. Does nothing if it is awake.
    pub fn wake(&mut self, id: usize, account: &mut Account) {
        if account.is_awake() {
            return;
        }
        self.awake_weight += account.weight;
        let floor = self.regulars.first_key_value().map_or(self.level, |(place, _)| place.0);
        if account.usage > floor {
            return self.enter_as_regular(id, account);
        }
        account.usage = floor;
        let place = (floor, self.next_turn());
        account.standing = Standing::Newcomer(place);
        self.newcomers.insert(place, id);
    }

    /// The account has no work, or may not start any. Does nothing if it rests.
    pub fn rest(&mut self, account: &mut Account) {
        if account.is_awake() {
            self.leave(account);
            self.awake_weight -= account.weight;
            self.forgive_if_uncontended(account);
        }
    }

    /// Leaves an account that is awake out of [`Self::next_unbarred`], until it is served.
    pub fn bar(&mut self, id: usize, account: &mut Account) {
        self.leave(account);
        let place = (account.usage, self.next_turn());
        account.standing = Standing::Barred(place);
        self.barred_weight = self.barred_weight() + account.weight;
        self.barred.insert(place, id);
    }

    /// Does nothing if the account is not barred.
    pub fn unbar(&mut self, id: usize, account: &mut Account) {
        if account.is_barred() {
            self.leave(account);
            self.enter_as_regular(id, account);
        }
    }

    /// The account that [`Self::next`] named starts a task that should take `estimate_us`.
    pub fn serve(&mut self, id: usize, account: &mut Account, estimate_us: u64) {
        let newcomer = matches!(account.standing, Standing::Newcomer(_));
        self.overtakes = if newcomer { self.overtakes.saturating_add(1) } else { 0 };
        self.level = account.usage;
        self.leave(account);
        account.usage = account.usage.saturating_add(weighted(estimate_us as f64, account.weight));
        self.enter_as_regular(id, account);
    }

    /// Corrects an earlier charge, up or down.
    pub fn charge(&mut self, id: usize, account: &mut Account, micros: i64) {
        account.usage = account.usage.saturating_add(weighted(micros as f64, account.weight));
        match account.standing {
            Standing::Resting => self.forgive_if_uncontended(account),
            // Its first turn is promised; the charge counts from its second.
            Standing::Newcomer(_) => {}
            Standing::Regular(_) => {
                self.leave(account);
                self.enter_as_regular(id, account);
            }
            Standing::Barred(_) => self.bar(id, account),
        }
    }

    /// Applies to what is charged from now on.
    pub fn set_weight(&mut self, account: &mut Account, weight: f64) {
        if account.is_awake() {
            self.awake_weight += weight - account.weight;
        }
        if account.is_barred() {
            self.barred_weight += weight - account.weight;
        }
        account.weight = weight;
    }

    /// Time that nobody else wanted is no debt.
    fn forgive_if_uncontended(&mut self, account: &Account) {
        if self.is_empty() {
            self.level = self.level.max(account.usage);
            self.awake_weight = 0.0;
        }
    }

    fn enter_as_regular(&mut self, id: usize, account: &mut Account) {
        let place = (account.usage, self.next_turn());
        account.standing = Standing::Regular(place);
        self.regulars.insert(place, id);
    }

    fn leave(&mut self, account: &mut Account) {
        match std::mem::replace(&mut account.standing, Standing::Resting) {
            Standing::Resting => None,
            Standing::Newcomer(place) => self.newcomers.remove(&place),
            Standing::Regular(place) => self.regulars.remove(&place),
            Standing::Barred(place) => {
                self.barred_weight -= account.weight;
                self.barred.remove(&place)
            }
        };
    }

    fn next_turn(&mut self) -> u64 {
        self.turns += 1;
        self.turns
    }
}

fn weighted(micros: f64, weight: f64) -> Usage {
    (micros * 1000.0 / weight) as Usage
}

#[cfg(test)]
mod tests {
    use super::*;

    fn serve_next(queue: &mut FairQueue, accounts: &mut [Account]) -> usize {
        let id = queue.next().unwrap();
        queue.serve(id, &mut accounts[id], 1000);
        id
    }

    #[test]
    fn a_newcomer_goes_first_and_then_only_gets_its_share() {
        let mut accounts = [Account::new(1.0), Account::new(1.0)];
        let mut queue = FairQueue::default();
        queue.wake(0, &mut accounts[0]);
        for _ in 0..1000 {
            serve_next(&mut queue, &mut accounts);
        }
        queue.wake(1, &mut accounts[1]);
        let order = [(); 6].map(|()| serve_next(&mut queue, &mut accounts));
        assert_eq!(order, [1, 0, 1, 0, 1, 0]);
    }

    #[test]
    fn a_barred_account_is_passed_over_and_keeps_its_claim() {
        let mut accounts = [Account::new(1.0), Account::new(1.0)];
        let mut queue = FairQueue::default();
        accounts.iter_mut().enumerate().for_each(|(id, account)| queue.wake(id, account));
        queue.bar(0, &mut accounts[0]);
        for _ in 0..3 {
            assert_eq!(queue.next_unbarred(), Some(1));
            queue.serve(1, &mut accounts[1], 1000);
        }
        assert_eq!([(); 4].map(|()| serve_next(&mut queue, &mut accounts)), [0, 0, 0, 1]);
    }

    #[test]
    fn resting_does_not_clear_a_debt() {
        let mut accounts = [Account::new(1.0), Account::new(1.0)];
        let mut queue = FairQueue::default();
        queue.wake(0, &mut accounts[0]);
        serve_next(&mut queue, &mut accounts);
        queue.wake(1, &mut accounts[1]);
        queue.serve(1, &mut accounts[1], 3500);
        queue.rest(&mut accounts[1]);
        queue.wake(1, &mut accounts[1]);
        assert_eq!([(); 5].map(|()| serve_next(&mut queue, &mut accounts)), [0, 0, 0, 0, 1]);
    }

    #[test]
    fn a_stream_of_newcomers_does_not_starve_a_regular() {
        let mut accounts = vec![Account::new(1.0); 200];
        let mut queue = FairQueue::default();
        queue.wake(0, &mut accounts[0]);
        serve_next(&mut queue, &mut accounts);
        let mut regular_turns = 0;
        for newcomer in 1..accounts.len() {
            queue.wake(newcomer, &mut accounts[newcomer]);
            match serve_next(&mut queue, &mut accounts) {
                0 => regular_turns += 1,
                served => queue.rest(&mut accounts[served]),
            }
        }
        assert!(regular_turns >= 10, "{regular_turns}");
    }
}
