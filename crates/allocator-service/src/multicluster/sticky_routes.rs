//! Which cluster may hold a server for each request id.
//!
//! A cluster knows only the ids that it has served. Without this, a retry would take a second server
//! from an earlier cluster that was empty the first time.

use std::{collections::HashMap, mem, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{self, OwnedMutexGuard};

/// At least this many ids are remembered, and at most twice as many.
const REMEMBERED: usize = 32_768;

type Route = Arc<sync::Mutex<Option<String>>>;

#[derive(Default)]
pub(super) struct StickyRoutes(Mutex<Generations>);

#[derive(Default)]
struct Generations {
    newer: HashMap<u64, Route>,
    older: HashMap<u64, Route>,
}

impl StickyRoutes {
    /// The holder's name, to read and to change. Requests with one id take turns.
    pub(super) async fn lock(&self, id_hash: u64) -> OwnedMutexGuard<Option<String>> {
        let holder = self.0.lock().holder(id_hash);
        holder.lock_owned().await
    }
}

impl Generations {
    fn holder(&mut self, id_hash: u64) -> Route {
        if self.newer.len() >= REMEMBERED {
            self.older = mem::take(&mut self.newer);
        }
        self.newer.entry(id_hash).or_insert_with(|| self.older.remove(&id_hash).unwrap_or_default()).clone()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_duplicate_waits_for_the_first_request_and_follows_it() {
        let sticky_routes = StickyRoutes::default();
        let mut first = sticky_routes.lock(1).now_or_never().unwrap();
        assert!(sticky_routes.lock(1).now_or_never().is_none() && sticky_routes.lock(2).now_or_never().is_some());
        *first = Some("west".into());
        drop(first);
        assert_eq!(sticky_routes.lock(1).now_or_never().unwrap().as_deref(), Some("west"));
    }

    #[test]
    fn an_id_is_forgotten_only_after_many_others() {
        let is_known_after = |others: usize| {
            let mut generations = Generations::default();
            let first = generations.holder(0);
            (1..=others as u64).for_each(|other| drop(generations.holder(other)));
            Arc::ptr_eq(&first, &generations.holder(0))
        };
        assert_eq!([REMEMBERED, 2 * REMEMBERED].map(is_known_after), [true, false]);
    }
}
