//! One pool on a simulated broker, in virtual time.
//!
//! `SEEDS=100..5000` chooses other seeds. A seed that fails does so in the same way every time.

mod broker;
mod costs;
mod dispatcher;
mod drain;
mod faults;
mod index;
mod isolation;
mod keys;
mod log;
mod lookups;
mod reserve;
mod scenario;
mod schedules;
mod seeded;
mod signals;
mod terms;
mod trace;
mod unique;
mod worker;
mod world;
