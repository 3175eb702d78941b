//! Whether the database takes writes, which no read shows.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Clones share what they know.
#[doc(hidden)]
#[derive(Clone, Default)]
pub struct StorageHealth(Arc<Mutex<Commits>>);

#[derive(Default)]
struct Commits {
    running_since: Option<Instant>,
    has_last_failed: bool,
    has_any_failed: bool,
}

impl StorageHealth {
    /// Whether a commit has run for longer than `stall`, or the last one or any since the last call has failed.
    pub fn poll_failing(&self, stall: Duration) -> bool {
        let mut commits = self.0.lock();
        let has_failed = std::mem::take(&mut commits.has_any_failed) || commits.has_last_failed;
        has_failed || commits.running_since.is_some_and(|since| since.elapsed() > stall)
    }

    pub(super) fn begin_commit(&self) {
        self.0.lock().running_since = Some(Instant::now());
    }

    /// Returns whether the one before it had failed.
    pub(super) fn end_commit(&self, has_failed: bool) -> bool {
        let mut commits = self.0.lock();
        commits.running_since = None;
        commits.has_any_failed |= has_failed;
        std::mem::replace(&mut commits.has_last_failed, has_failed)
    }
}
