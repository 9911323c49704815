//! What happens because time passes: delays and deadlines end, and what is over is forgotten.

use tds_scheduler::{MILLISECOND, Micros, SECOND};

use super::{Owner, cancels::may_meet};
use crate::{batch::Sender, context::Event, keys::DomainKey, lifecycle::Cause, timers::Chore};

/// So that a turn stays short, it expires no more than this.
const EXPIRIES_PER_TURN: usize = 256;
const WATCH_EVERY: Micros = 25 * MILLISECOND;
/// A watch over many running tasks is spaced out to this much for each.
const WATCH_COST: Micros = 20;
const TIDY_EVERY: Micros = SECOND;
const LONGEST_LANE_CHECK: Micros = 300 * SECOND;
const SHADOW_LOG_EVERY: Micros = 10 * SECOND;
/// A visit forgets at most this many batches of cancels.
const BATCHES_PER_VISIT: usize = 8;

impl Owner {
    pub(super) fn keep_time(&mut self) {
        let now = self.cx.now;
        if !self.journal.writer().may_dispatch(now) {
            self.workers.note_cut_off(now);
            if !self.is_idle() {
                self.copies.note_cut_off(now);
            }
        }
        while let Some(key) = self.tasks.next_to_wake(now) {
            self.advance(key, Cause::Arrived);
        }
        for _ in 0..EXPIRIES_PER_TURN {
            let Some(key) = self.tasks.next_overdue(now) else { break };
            self.advance(key, Cause::Returned);
        }
        self.follow_acks();
        self.judge_interruptions();
        let in_flight = self.workers.in_flight() as Micros;
        if in_flight > 0
            && self.timers.begin(Chore::Watch, WATCH_EVERY.max(WATCH_COST * in_flight), now)
        {
            self.watch_running();
        }
        self.tidy();
        self.visit_domains();
        self.workers.signal_stops(&mut self.cx);
    }

    /// It comes late in a turn, which may have added to any of these.
    pub(super) fn ask_for_next_turn(&mut self) {
        let moments =
            [self.tasks.next_due(), self.scheduling.next_wake_up(), self.per_key.next_alarm()];
        for moment in moments.into_iter().flatten() {
            self.cx.wake_at(moment);
        }
        self.timers.wake_for(Chore::Tidy, &mut self.cx);
        if self.workers.in_flight() > 0 {
            self.timers.wake_for(Chore::Watch, &mut self.cx);
        }
    }

    fn tidy(&mut self) {
        let (now, is_idle) = (self.cx.now, self.is_idle());
        if !is_idle {
            self.timers.limit(Chore::Tidy, TIDY_EVERY, now);
        }
        if !self.timers.begin(
            Chore::Tidy,
            if is_idle { self.cx.idle_period } else { TIDY_EVERY },
            now,
        ) {
            return;
        }
        self.domains.begin_round(now);
        self.tasks.tidy(is_idle, &self.cx);
        self.early_starts.forget_old(&self.cx);
        self.backlogs.tidy(&mut self.cx);
        self.workers.tidy(is_idle, now);
        if is_idle {
            self.scheduling.shrink_permits();
        }
        if self.timers.begin(Chore::CheckLanes, LONGEST_LANE_CHECK.min(now - self.cx.began), now) {
            self.backlogs.check_empty_lanes();
            self.endings.expect_more();
        }
        if self.scheduling.has_shadowed()
            && self.timers.begin(Chore::LogShadowLimits, SHADOW_LOG_EVERY, now)
        {
            self.scheduling.log_shadow_limits(&self.cx.pool);
        }
    }

    fn visit_domains(&mut self) {
        let Some((keys, mut totals)) = self.domains.begin_visits(&mut self.cx) else { return };
        let idle_by = self.cancellations.idle_by(self.backlogs.may_hold_uncounted(), &self.cx);
        if idle_by > 0 {
            self.copies.forget_crashes();
        }
        for domain in keys.clone() {
            if self.domains.contains(domain) {
                self.visit(domain, idle_by);
                match self.can_be_forgotten(domain) {
                    true => self.forget(domain),
                    false => self.add_to_totals(domain, &mut totals),
                }
            }
        }
        if self.domains.end_visits(keys.end, totals, &mut self.cx) && self.domains.shrink() {
            self.tasks.shrink_domains();
            self.backlogs.shrink_domains();
            self.copies.shrink_domains();
            self.claims.shrink_domains();
            self.per_key.shrink();
            self.scheduling.shrink_domains();
            self.cancellations.shrink_domains();
        }
    }

    fn visit(&mut self, domain: DomainKey, idle_by: Micros) {
        self.revise(domain);
        self.tasks.correct_delayed(domain, &mut self.cx);
        self.copies.forget_old(domain, self.cx.now);
        self.per_key.tidy(domain, self.cx.now);
        if self.tasks.in_memory(domain) == 0 && !self.has_tasks_in_broker(domain) {
            self.give_up_on_lost_tasks(domain);
        }
        self.claims.tidy(domain, self.cx.now);
        if let Some(scope) = self.purge_scope(domain) {
            let is_needed = may_meet(&scope, domain, &self.tasks, &self.backlogs, &self.cx);
            if self.cancellations.forget_purge(domain, is_needed, idle_by, &mut self.cx) {
                self.backlogs.set_purged(domain, &[], &mut self.cx);
            }
        }
        for _ in 0..BATCHES_PER_VISIT {
            if !self.forget_cancels(domain, idle_by) {
                break;
            }
        }
        // Whether a domain is quiet or trusted changes with time alone.
        self.cx.emit(Event::DomainChanged(domain));
        self.route_events();
        self.scheduling.remember_if_quiet(domain, &mut self.cx);
    }

    fn can_be_forgotten(&self, domain: DomainKey) -> bool {
        !self.tasks.is_active(domain, self.cx.now)
            && self.endings.unconfirmed(Sender::Domain(domain)) == 0
            && !self.cancellations.has_cancels(domain)
            && !self.scheduling.has_wake_up(domain)
            && !self.copies.has_noted(domain)
            && !self.claims.has_claims(domain)
            && !self.per_key.has_keys(domain)
            && !self.cx.changes.concern(domain)
            && self.domain_record(domain).is_blank()
    }

    fn forget(&mut self, domain: DomainKey) {
        self.domains.remove(domain);
        self.tasks.remove_domain(domain);
        self.backlogs.remove_domain(domain);
        self.per_key.remove_domain(domain);
        self.scheduling.remove_domain(domain);
        self.cancellations.remove_domain(domain);
    }
}
