//! Which task goes next, and how many go.

mod fairness;
mod groups;
mod order;
mod queue_sources;
mod reserve;
mod stops;
mod throttle_ahead;
