//! Every metric. docs/metrics.md explains them.

use super::families::{Counter, Gauge, Times};

// Of a pool
pub(super) const INPUT_TASKS: Gauge =
    Gauge("tds_input_tasks", "Tasks that are due and not yet forwarded.");
pub(super) const RUNNABLE_TASKS: Gauge =
    Gauge("tds_runnable_tasks", "Input tasks that no limit or pause holds.");
pub(super) const UNREAD_TASKS: Gauge =
    Gauge("tds_unread_tasks", "Input tasks that the dispatcher has not read yet.");
pub(super) const MEMORY_TASKS: Gauge =
    Gauge("tds_memory_tasks", "Input tasks in the dispatcher's memory.");
pub(super) const DELAYED_TASKS: Gauge =
    Gauge("tds_delayed_tasks", "Tasks and retries that are not yet due.");
pub(super) const OLDEST_WAITING_SECONDS: Gauge =
    Gauge("tds_oldest_waiting_seconds", "How long the oldest input task has been due.");
pub(super) const DEAD_LETTERS: Gauge = Gauge("tds_dead_letters", "Dead letters that are kept.");
pub(super) const DEAD_LETTERED_TOTAL: Counter =
    Counter("tds_dead_lettered_total", "Tasks that became dead letters.");
pub(super) const LANES: Gauge = Gauge("tds_lanes", "Lanes that hold a backlog.");
pub(super) const ACTIVE_DOMAINS: Gauge =
    Gauge("tds_active_domains", "Domains that have a task or a pause.");
pub(super) const BOTTLENECK: Gauge = Gauge("tds_bottleneck", "1 for what limits the pool now.");
pub(super) const RESULTS_DROPPED_TOTAL: Counter =
    Counter("tds_results_dropped_total", "Results whose queue was gone or refused them.");
pub(super) const UNKNOWN_OUTCOMES_TOTAL: Counter = Counter(
    "tds_unknown_outcomes_total",
    "Outcomes that came late, twice or with an unknown ticket.",
);

// Of a group
pub(super) const WORKERS: Gauge = Gauge("tds_workers", "Live workers.");
pub(super) const WORKER_SLOTS: Gauge = Gauge("tds_worker_slots", "Live workers' slots.");
pub(super) const WANTED_SLOTS: Gauge = Gauge("tds_wanted_slots", "Slots that demand calls for.");
pub(super) const WORKER_TASKS: Gauge =
    Gauge("tds_worker_tasks", "Tasks waiting in the worker queue.");
pub(super) const RUNNING_TASKS: Gauge =
    Gauge("tds_running_tasks", "Tasks that workers have taken and not ended.");
pub(super) const UNANSWERED_TASKS: Gauge =
    Gauge("tds_unanswered_tasks", "Tasks that workers seem to have acked without a reply.");
pub(super) const ATTEMPTS_TOTAL: Counter =
    Counter("tds_attempts_total", "Attempts that workers have ended.");

// Of a domain
pub(super) const ARRIVED_TOTAL: Counter =
    Counter("tds_arrived_total", "Tasks and later attempts that fell due.");
pub(super) const DISPATCHED_TOTAL: Counter =
    Counter("tds_dispatched_total", "Attempts forwarded to worker queues.");
pub(super) const RETRIES_TOTAL: Counter =
    Counter("tds_retries_total", "Retries that the policy granted.");
pub(super) const FINISHED_TOTAL: Counter = Counter("tds_finished_total", "Tasks that are over.");
pub(super) const TASK_WAIT_SECONDS: Times =
    Times("tds_task_wait_seconds", "The time from when an attempt is due to its start.");
pub(super) const TASK_RUN_SECONDS: Times =
    Times("tds_task_run_seconds", "The time from the start of an attempt to its end.");
pub(super) const LIMITER_ALLOWED_TOTAL: Counter =
    Counter("tds_limiter_allowed_total", "Tasks that a rate limit let through at once.");
pub(super) const LIMITER_THROTTLED_TOTAL: Counter = Counter(
    "tds_limiter_throttled_total",
    "Tasks that a rate limit held, or in shadow mode would have.",
);
pub(super) const LIMITER_SHADOWED_TOTAL: Counter = Counter(
    "tds_limiter_shadowed_total",
    "Those of the throttled tasks that a limit in shadow mode only counted.",
);
pub(super) const DOMAIN_WAITING_TASKS: Gauge =
    Gauge("tds_domain_waiting_tasks", "A domain's tasks that are read and not yet forwarded.");
pub(super) const DOMAIN_IN_FLIGHT_TASKS: Gauge =
    Gauge("tds_domain_in_flight_tasks", "A domain's tasks that are forwarded and not over.");
pub(super) const NOISY_DOMAIN: Gauge =
    Gauge("tds_noisy_domain", "1 while the domain floods a pool that it shares.");

// Of a client
pub(super) const RESULT_TASKS: Gauge =
    Gauge("tds_result_tasks", "Results waiting in a client's queues.");
pub(super) const RESULTS_CONSUMED_TOTAL: Counter =
    Counter("tds_results_consumed_total", "Results that a client has taken.");

// Of a dispatcher
pub(super) const BUILD_INFO: Gauge =
    Gauge("tds_build_info", "Always 1; the labels name the dispatcher and its version.");
pub(super) const READY: Gauge = Gauge("tds_ready", "1 while tasks can be submitted.");
pub(super) const CONFIG_RELOAD_REFUSED: Gauge =
    Gauge("tds_config_reload_refused", "1 while the configuration file is refused.");
pub(super) const POOL_TROUBLE: Gauge =
    Gauge("tds_pool_trouble", "1 while this dispatcher cannot run the pool.");
pub(super) const ARCHIVE_FAILING: Gauge =
    Gauge("tds_archive_failing", "1 from a failed write to a store until the next good one.");
pub(super) const ARCHIVE_WAITING_RECORDS: Gauge =
    Gauge("tds_archive_waiting_records", "Records that the broker keeps for a store.");
pub(super) const ARCHIVE_WRITTEN_TOTAL: Counter =
    Counter("tds_archive_written_total", "Records written to a store.");
