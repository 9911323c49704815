//! Putting off the deletion of a test's virtual host.
//!
//! A dispatcher that a test kills may leave a declaration under way. If its virtual host is deleted
//! just then, RabbitMQ can lose the supervisor of its dead-letter workers, and every later test fails.

use std::{
    collections::VecDeque,
    ops::Deref,
    sync::Mutex,
    time::{Duration, Instant},
};

use tds_dev_broker::Vhost;

const DECLARATIONS_END: Duration = Duration::from_secs(10);

static RETIRED: Mutex<VecDeque<(Instant, Vhost)>> = Mutex::new(VecDeque::new());

pub(crate) struct Lingering {
    vhost: Option<Vhost>,
    /// Whether to leave the deletion to a later test.
    pub(super) lingers: bool,
}

impl Lingering {
    pub(super) fn new(vhost: Vhost) -> Self {
        Self { vhost: Some(vhost), lingers: false }
    }
}

impl Deref for Lingering {
    type Target = Vhost;

    fn deref(&self) -> &Vhost {
        self.vhost.as_ref().unwrap()
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        let Some(vhost) = self.vhost.take().filter(|_| self.lingers) else { return };
        RETIRED.lock().unwrap().push_back((Instant::now(), vhost));
        let is_due = |(since, _): &mut (Instant, Vhost)| since.elapsed() > DECLARATIONS_END;
        std::iter::from_fn(|| RETIRED.lock().unwrap().pop_front_if(is_due)).for_each(drop);
    }
}
