//! The users who are signed in, so that not every call has to log in to the broker.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    net::IpAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tds_wire::BrokerUrls;
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

use super::{
    credentials::{Credentials, Fingerprint},
    throttle::{Attempt, Throttle},
};
use crate::{
    login::{Caps, Login},
    problem::{Problem, Result},
};

/// A changed password or a deleted user stops working within this time.
const TRUST_FOR: Duration = Duration::from_secs(5);
/// The next check begins in good time, so that a busy user's calls do not wait for it.
const CHECK_AFTER: Duration = Duration::from_secs(4);
const FORGET_AFTER: Duration = Duration::from_mins(1);
const MOST_PEERS: usize = 256;
const MOST_CHECKS_AT_ONCE: usize = 16;
const WAIT_FOR_CHECK: Duration = Duration::from_secs(5);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

type Check = Shared<BoxFuture<'static, Result<Arc<Login>>>>;

pub(crate) struct Logins {
    /// They have no user, password or certificate.
    broker: BrokerUrls,
    loopback_users: Vec<String>,
    most: usize,
    caps: Caps,
    started: Instant,
    checks_at_once: Semaphore,
    tables: Mutex<Tables>,
}

#[derive(Default)]
struct Tables {
    known: HashMap<Fingerprint, Known>,
    /// Calls that come together share one check, and so one turn.
    checks: HashMap<(Fingerprint, IpAddr), Check>,
    throttle: Throttle,
}

struct Known {
    login: Arc<Login>,
    /// Only from these is the password taken without a turn.
    peers: HashSet<IpAddr>,
    checked: Instant,
}

enum Decision {
    Admit(Arc<Login>),
    Await(Check),
    Refuse,
}

impl Logins {
    pub(crate) fn start(
        broker: &BrokerUrls,
        loopback_users: Vec<String>,
        most: usize,
    ) -> Arc<Self> {
        let logins = Arc::new(Self {
            broker: broker.as_user("", ""),
            loopback_users,
            most,
            caps: Caps::default(),
            started: Instant::now(),
            checks_at_once: Semaphore::new(MOST_CHECKS_AT_ONCE),
            tables: Mutex::default(),
        });
        let weak = Arc::downgrade(&logins);
        tokio::spawn(async move {
            while weak.upgrade().inspect(|logins| logins.forget_idle()).is_some() {
                sleep(TRUST_FOR).await;
            }
        });
        logins
    }

    /// Some of RabbitMQ's backends ignore case and outer spaces.
    pub(super) fn is_loopback_user(&self, user: &str) -> bool {
        self.loopback_users.iter().any(|name| name.eq_ignore_ascii_case(user.trim()))
    }

    pub(super) async fn sign_in(
        self: &Arc<Self>,
        credentials: Credentials,
        peer: IpAddr,
    ) -> Result<Arc<Login>> {
        match self.decide(credentials, peer) {
            Decision::Admit(login) => Ok(login),
            Decision::Await(check) => check.await,
            Decision::Refuse => {
                sleep(PAUSE_AFTER_REFUSAL).await;
                let reason = "too many logins have failed for this user or from this address: wait";
                Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, reason))
            }
        }
    }

    fn decide(self: &Arc<Self>, credentials: Credentials, peer: IpAddr) -> Decision {
        let (mut tables, now) = (self.tables.lock(), self.started.elapsed());
        let Tables { known, checks, throttle } = &mut *tables;
        let attempt = Attempt { user: &credentials.user, peer };
        if throttle.is_barred(attempt, now) {
            return Decision::Refuse;
        }
        let known = known.get(&credentials.fingerprint).filter(|it| it.peers.contains(&peer));
        let admit_within = |time| {
            let known = known.filter(|known| known.checked.elapsed() < time)?;
            Some(Decision::Admit(known.login.clone()))
        };
        if let Some(admit) = admit_within(CHECK_AFTER) {
            return admit;
        }
        let check = match checks.entry((credentials.fingerprint, peer)) {
            Entry::Occupied(check) => check.into_mut(),
            Entry::Vacant(place) if known.is_some() => {
                place.insert(self.start_check(credentials, peer, None))
            }
            Entry::Vacant(place) => match throttle.take_turn(attempt, now) {
                None => return Decision::Refuse,
                turn => place.insert(self.start_check(credentials, peer, turn)),
            },
        };
        admit_within(TRUST_FOR).unwrap_or_else(|| Decision::Await(check.clone()))
    }

    /// `turn` is the wait for it, if one was taken. The check goes on if its callers go away.
    fn start_check(
        self: &Arc<Self>,
        credentials: Credentials,
        peer: IpAddr,
        turn: Option<Duration>,
    ) -> Check {
        let logins = self.clone();
        let checking = tokio::spawn(async move {
            sleep(turn.unwrap_or_default()).await;
            let verdict = logins.check(&credentials, peer).await;
            let is_wrong = verdict.as_ref().is_err_and(|it| it.status == StatusCode::UNAUTHORIZED);
            if is_wrong {
                // What was typed as the user is too often a password to be logged.
                tracing::info!(%peer, "a login to the HTTP API failed");
                logins.tables.lock().known.remove(&credentials.fingerprint);
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            let mut tables = logins.tables.lock();
            tables.checks.remove(&(credentials.fingerprint, peer));
            if turn.is_some() && !is_wrong {
                tables.throttle.give_back(Attempt { user: &credentials.user, peer });
            }
            verdict
        });
        async { checking.await? }.boxed().shared()
    }

    /// Logs in to the broker, and remembers a login that works.
    async fn check(&self, credentials: &Credentials, peer: IpAddr) -> Result<Arc<Login>> {
        let Credentials { user, password, fingerprint } = credentials;
        let login = Login::new(user.clone(), self.broker.as_user(user, password), &self.caps);
        let _place = timeout(WAIT_FOR_CHECK, self.checks_at_once.acquire())
            .await
            .map_err(|_| Problem::unavailable("too many logins are waiting for the broker"))?;
        let connection = login.connect().await?;
        // Otherwise every check would begin with a node that is down.
        self.broker.prefer(connection.node());
        connection.close().await;

        let (known, checked) = (&mut self.tables.lock().known, Instant::now());
        if known.len() >= self.most && !known.contains_key(fingerprint) {
            let stalest = known.iter().min_by_key(|(_, it)| it.checked).map(|(key, _)| *key);
            known.retain(|key, _| Some(*key) != stalest);
        }
        let new = || Known { login: login.into(), peers: HashSet::new(), checked };
        let entry = known.entry(*fingerprint).or_insert_with(new);
        if entry.peers.len() >= MOST_PEERS {
            entry.peers.clear();
        }
        entry.peers.insert(peer);
        entry.checked = checked;
        Ok(entry.login.clone())
    }

    /// A login's connections close once its last call is over.
    fn forget_idle(&self) {
        self.tables.lock().known.retain(|_, known| known.checked.elapsed() < FORGET_AFTER);
    }
}
