//! Caps on what calls may hold at once, of which one user gets only a part.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::problem::{Problem, Result};

/// One user may have this part of each cap.
const SHARE: usize = 4;

/// A cap for all users together.
pub(crate) struct Cap {
    left: Arc<Semaphore>,
    most: usize,
    what: &'static str,
}

/// One user's part of a [`Cap`].
pub(crate) struct Quota {
    own: Cap,
    of_all: Arc<Semaphore>,
}

/// It is given back when dropped.
pub(crate) struct Taken([OwnedSemaphorePermit; 2]);

impl Cap {
    /// `what` completes "at most 8 … at once".
    pub(crate) fn new(most: usize, what: &'static str) -> Self {
        Self { left: Semaphore::new(most).into(), most, what }
    }

    pub(crate) fn quota(&self) -> Quota {
        Quota { own: Self::new(self.most / SHARE, self.what), of_all: self.left.clone() }
    }
}

impl Quota {
    /// Never waits.
    pub(crate) fn take(&self, count: usize) -> Result<Taken> {
        let Cap { left, most, what } = &self.own;
        let count = count.try_into().unwrap_or(u32::MAX);
        let own = left.clone().try_acquire_many_owned(count).map_err(|_| {
            let reason = format!("a user may have at most {most} {what} at once");
            Problem::new(StatusCode::TOO_MANY_REQUESTS, reason)
        })?;
        let of_all = self.of_all.clone().try_acquire_many_owned(count);
        let of_all = of_all
            .map_err(|_| Problem::unavailable(format!("this dispatcher has too many {what}")))?;
        Ok(Taken([own, of_all]))
    }
}

impl Taken {
    /// Both must be of the same quota.
    pub(crate) fn merge(&mut self, more: Self) {
        self.0.iter_mut().zip(more.0).for_each(|(permit, more)| permit.merge(more));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_cannot_take_it_all_and_all_together_cannot_pass_the_cap() {
        let cap = Cap::new(8, "calls");
        let refusal = |quota: &Quota| quota.take(1).err().map(|problem| problem.status.as_u16());
        let users = [(); 5].map(|()| cap.quota());
        let first = users[0].take(2).unwrap();
        assert_eq!((refusal(&users[0]), refusal(&users[1])), (Some(429), None));
        let _others: Vec<_> = users[1..4].iter().map(|user| user.take(2).unwrap()).collect();
        assert_eq!(refusal(&users[4]), Some(503));
        drop(first);
        assert_eq!((refusal(&users[0]), refusal(&users[4])), (None, None));
    }
}
