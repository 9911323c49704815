//! The texts that unique tasks have claimed, and the debounced tasks that wait for theirs to settle.
//!
//! Such a task has only one copy, and its claim is journaled in the same batch as it is. So a claim
//! names a task that exists, whatever crashes. Wherever there is doubt, a task runs.

use std::collections::{BTreeMap, HashSet};

use tds_scheduler::{MILLISECOND, Micros, SECOND};
use tds_wire::{
    MAX_DELAY_MS,
    record::{Task, Terms, Uid},
};

use crate::{
    context::Context,
    keys::{DomainKey, Table},
    record::{Claimant, ClaimsRecord, DomainClaims, Settling},
    share, stable_hash,
    swept_map::SweptMap,
};

/// A pool's claims. One counts once more for each [`ID_BYTES_PER_LOAD`] of its task's id.
const MAX_LOAD: usize = 1_300_000;
const ID_BYTES_PER_LOAD: usize = 64;
const SETTLING_LOAD: usize = 4;
pub(crate) const CLAIMS_PER_RECORD: usize = 2048;
/// A debounced task waits for at most this many of its periods.
const MOST_PERIODS: u64 = 10;
/// One that waits for a running task looks again after a quarter of its age, within these bounds.
const RECHECK: (Micros, Micros) = (50 * MILLISECOND, 60 * SECOND);

#[derive(Debug, Default)]
pub(crate) struct Claims {
    domains: Table<Box<Texts>>,
    load: usize,
}

#[derive(Debug, Default)]
struct Texts {
    holders: SweptMap<Claimant>,
    settling: BTreeMap<u64, Settling>,
    load: usize,
    /// How many of the holders have not completed.
    unfinished: usize,
    /// The unique tasks that are in flight. Neither a purge nor a deadline stops those.
    in_flight: HashSet<Uid>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Ruling {
    GoesOn,
    /// It goes on too, but the domain has no room for its claim.
    Unclaimed,
    Duplicate(Claimant),
    /// It has settled, and waits for the task that has its text.
    WaitsUntil(Micros),
}

fn load_of(holder: &Claimant) -> usize {
    1 + holder.given_id.len() / ID_BYTES_PER_LOAD
}

/// A damaged record may have any number.
fn micros(millis: u64) -> Micros {
    millis.min(MAX_DELAY_MS) * MILLISECOND
}

fn text_of(terms: &Terms) -> u64 {
    stable_hash::of(&[terms.unique.as_bytes()])
}

impl Texts {
    fn set_holder(&mut self, text: u64, holder: Option<Claimant>, now: Micros) {
        let counts = |it: Option<&Claimant>| {
            it.map_or((0, 0), |it| (load_of(it), usize::from(it.arrived().is_some())))
        };
        let (load, unfinished) = counts(holder.as_ref());
        let earlier = match holder {
            Some(holder) => self.holders.insert(text, holder),
            None => self.holders.remove(&text),
        };
        let (earlier_load, was_unfinished) = counts(earlier.as_ref());
        (self.load, self.unfinished) =
            (self.load + load - earlier_load, self.unfinished + unfinished - was_unfinished);
        if earlier.is_none() {
            self.holders.keep_pace(|_, holder| is_kept(holder, &mut self.load, now));
        }
    }

    /// One of the text's settling tasks has left.
    fn leave_settling(&mut self, text: u64) {
        let Some(settling) = self.settling.get_mut(&text) else { return };
        settling.tasks -= 1;
        if settling.tasks == 0 {
            self.settling.remove(&text);
            self.load -= SETTLING_LOAD;
        }
    }

    fn recount(&mut self) {
        self.load =
            self.holders.values().map(load_of).sum::<usize>() + SETTLING_LOAD * self.settling.len();
        self.unfinished = self.holders.values().filter(|holder| holder.arrived().is_some()).count();
    }

    /// Whether an unfinished task can still run. One that is in a lane learns only later that it cannot.
    fn can_run(
        &self,
        task: &Claimant,
        is_withdrawn: impl Fn(&Claimant) -> bool,
        now: Micros,
    ) -> bool {
        self.in_flight.contains(&task.uid)
            || !(is_withdrawn(task) || task.deadline.is_some_and(|it| now > it.get()))
    }

    /// The task that has the text, unless that is withdrawn or its time is up.
    fn holder(
        &self,
        text: u64,
        is_withdrawn: impl Fn(&Claimant) -> bool,
        now: Micros,
    ) -> Option<&Claimant> {
        self.holders.get(&text).filter(|it| {
            it.kept_until().map_or_else(|| self.can_run(it, is_withdrawn, now), |until| until > now)
        })
    }
}

fn is_kept(holder: &Claimant, load: &mut usize, now: Micros) -> bool {
    let is_kept = holder.kept_until().is_none_or(|until| until > now);
    *load -= if is_kept { 0 } else { load_of(holder) };
    is_kept
}

impl Claims {
    /// Keeps the pool's count in step with a change to a domain's texts.
    fn change<T>(&mut self, domain: DomainKey, change: impl FnOnce(&mut Texts) -> T) -> T {
        let texts = self.domains.place(domain).get_or_insert_default();
        self.load -= texts.load;
        let outcome = change(texts);
        self.load += texts.load;
        outcome
    }

    /// A unique task has arrived. A debounced one is given its due time. `is_withdrawn` says whether
    /// a cancel or a purge covers a task that has yet to meet it.
    pub(crate) fn arrive(
        &mut self,
        domain: DomainKey,
        task: &mut Task,
        is_withdrawn: impl Fn(&Claimant) -> bool,
        cx: &mut Context,
    ) -> Ruling {
        let (claimant, now) = (Claimant::of(task), cx.now);
        let Some(terms) = &mut task.terms else { return Ruling::GoesOn };
        let (text, period) = (text_of(terms), terms.debounce_ms.map(micros));
        let has_room =
            share::has_room(self.domains.get(domain).map_or(0, |it| it.load), self.load, MAX_LOAD);
        let ruling = self.change(domain, |texts| {
            let Some(period) = period else {
                let settling = texts.settling.get(&text).filter(|it| it.since > 0);
                let newest = settling
                    .and_then(|it| it.newest.as_ref())
                    .filter(|it| texts.can_run(it, &is_withdrawn, now));
                return match texts.holder(text, &is_withdrawn, now).or(newest) {
                    Some(other) if other.uid == claimant.uid => Ruling::GoesOn,
                    Some(other) => Ruling::Duplicate(other.clone()),
                    None if has_room || texts.holders.contains_key(&text) => {
                        texts.set_holder(text, Some(claimant), now);
                        Ruling::GoesOn
                    }
                    None => Ruling::Unclaimed,
                };
            };
            if !has_room && !texts.settling.contains_key(&text) {
                return Ruling::Unclaimed;
            }
            let settling = texts.settling.entry(text).or_insert_with(|| {
                texts.load += SETTLING_LOAD;
                Settling { newest: None, since: 0, tasks: 0 }
            });
            let since = if settling.since > 0 { settling.since } else { now };
            *settling =
                Settling { newest: Some(claimant), since, tasks: settling.tasks.saturating_add(1) };
            task.due_us =
                task.due_us.max((now + period).min(since.saturating_add(MOST_PERIODS * period)));
            terms.is_settling = true;
            Ruling::GoesOn
        });
        if ruling == Ruling::GoesOn {
            cx.changes.claims.entry(domain).or_default().push(text);
        }
        ruling
    }

    /// A task that is settling has fallen due.
    pub(crate) fn settle(
        &mut self,
        domain: DomainKey,
        task: &mut Task,
        is_withdrawn: impl Fn(&Claimant) -> bool,
        cx: &mut Context,
    ) -> Ruling {
        let (claimant, arrived, now) = (Claimant::of(task), task.arrived_us, cx.now);
        let Some(terms) = &mut task.terms else { return Ruling::GoesOn };
        let text = text_of(terms);
        self.change(domain, |texts| {
            let newest = texts.settling.get(&text).and_then(|it| it.newest.as_ref());
            if let Some(newer) = newest
                .filter(|it| it.arrived() > Some(arrived) && texts.can_run(it, &is_withdrawn, now))
            {
                return Ruling::Duplicate(newer.clone());
            }
            if let Some(holder) =
                texts.holder(text, &is_withdrawn, now).filter(|it| it.uid != claimant.uid)
            {
                let recheck = (now.saturating_sub(arrived) / 4).clamp(RECHECK.0, RECHECK.1);
                return Ruling::WaitsUntil(holder.kept_until().unwrap_or(now + recheck));
            }
            if let Some(settling) = texts.settling.get_mut(&text) {
                (settling.newest, settling.since) = (Some(claimant.clone()), 0);
            }
            texts.leave_settling(text);
            texts.set_holder(text, Some(claimant), now);
            terms.is_settling = false;
            cx.changes.claims.entry(domain).or_default().push(text);
            Ruling::GoesOn
        })
    }

    pub(crate) fn set_in_flight(&mut self, domain: DomainKey, task: &Task, is_in_flight: bool) {
        if task.is_unique()
            && let Some(texts) = self.domains.get_mut(domain)
        {
            _ = if is_in_flight {
                texts.in_flight.insert(task.uid)
            } else {
                texts.in_flight.remove(&task.uid)
            };
        }
    }

    /// A unique task is over.
    pub(crate) fn release(
        &mut self,
        domain: DomainKey,
        task: &mut Task,
        has_completed: bool,
        cx: &mut Context,
    ) {
        let (uid, now) = (task.uid, cx.now);
        let Some(terms) = &mut task.terms else { return };
        let text = text_of(terms);
        self.change(domain, |texts| {
            if std::mem::take(&mut terms.is_settling) {
                // Those before it are no duplicates of a task that never ran.
                let settling = texts.settling.get_mut(&text).into_iter();
                settling.for_each(|it| _ = it.newest.take_if(|newest| newest.uid == uid));
                texts.leave_settling(text);
            } else if let Some(holder) =
                texts.holders.get(&text).filter(|it| it.uid == uid && it.arrived().is_some())
            {
                let mut kept = (has_completed && terms.unique_for_ms > 0).then(|| holder.clone());
                kept.iter_mut().for_each(|it| it.keep_until(now + micros(terms.unique_for_ms)));
                texts.set_holder(text, kept, now);
            } else {
                return;
            }
            cx.changes.claims.entry(domain).or_default().push(text);
        });
    }

    /// Some of the domain's tasks are lost, and nobody knows which. Returns whether that voids a claim.
    pub(crate) fn void_unfinished(&mut self, domain: DomainKey) -> bool {
        let has_any =
            self.domains.get(domain).is_some_and(|it| it.unfinished + it.settling.len() > 0);
        if has_any {
            self.change(domain, |texts| {
                texts.holders.retain(|_, holder| holder.kept_until().is_some());
                texts.settling.clear();
                texts.recount();
            });
        }
        has_any
    }

    pub(crate) fn tidy(&mut self, domain: DomainKey, now: Micros) {
        if self.has_claims(domain) {
            self.change(domain, |texts| {
                texts.holders.tidy(now, |_, it| is_kept(it, &mut texts.load, now))
            });
            if self.domains[domain].load == 0 {
                self.domains.remove(domain);
            }
        }
    }

    pub(crate) fn has_claims(&self, domain: DomainKey) -> bool {
        self.domains.get(domain).is_some()
    }

    pub(crate) fn shrink_domains(&mut self) {
        self.domains.shrink();
    }

    pub(crate) fn describe(&self, domain: DomainKey, name: &str, texts: &[u64]) -> ClaimsRecord {
        let own = self.domains.get(domain);
        let entry = |text: &u64| {
            (
                *text,
                own.and_then(|it| it.holders.get(text)),
                own.and_then(|it| it.settling.get(text)),
            )
        };
        ClaimsRecord::new(name, texts.iter().map(entry))
    }

    /// The domain's texts from `first` on, as many as fit in a record.
    pub(crate) fn texts_from(&self, domain: DomainKey, first: u64) -> Vec<u64> {
        let Some(own) = self.domains.get(domain) else { return Vec::new() };
        let held = own.holders.range(first..).map(|(&text, _)| text).take(CLAIMS_PER_RECORD);
        let settling = own.settling.range(first..).map(|(&text, _)| text).take(CLAIMS_PER_RECORD);
        let mut texts = Vec::from_iter(held.chain(settling));
        texts.sort_unstable();
        texts.dedup();
        texts.truncate(CLAIMS_PER_RECORD);
        texts
    }

    pub(crate) fn restore(
        &mut self,
        domain: DomainKey,
        DomainClaims { holders, settling }: DomainClaims,
    ) {
        self.change(domain, |texts| {
            (texts.holders, texts.settling) = (holders.into(), settling);
            texts.recount();
        });
    }

    pub(crate) fn check(&self) {
        for (_, texts) in self.domains.iter() {
            let mut recounted = Texts {
                holders: (*texts.holders).clone().into(),
                settling: texts.settling.clone(),
                ..Texts::default()
            };
            recounted.recount();
            assert_eq!((texts.load, texts.unfinished), (recounted.load, recounted.unfinished));
        }
        assert_eq!(self.load, self.domains.iter().map(|(_, texts)| texts.load).sum::<usize>());
    }
}

#[cfg(test)]
mod tests;
