//! Whether this thread runs a simulation. One never leaves its thread, so other tests of the process are not affected.

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(crate) struct Simulated {
    pub(crate) seed: u64,
    /// The date at `start`.
    pub(crate) epoch: Timestamp,
    pub(crate) start: Instant,
}

#[cfg(feature = "simulation")]
thread_local! {
    static CURRENT: std::cell::Cell<Option<Simulated>> = const { std::cell::Cell::new(None) };
}

pub(crate) fn current() -> Option<Simulated> {
    #[cfg(feature = "simulation")]
    return CURRENT.get();
    #[cfg(not(feature = "simulation"))]
    None
}

/// Replaces time and chance on this thread, until the result is dropped. Call it within a runtime whose clock is paused.
#[cfg(feature = "simulation")]
#[must_use]
pub fn simulate(seed: u64, epoch: Timestamp) -> impl Drop {
    struct Simulating {
        real_seed: u64,
    }

    impl Drop for Simulating {
        fn drop(&mut self) {
            CURRENT.set(None);
            fastrand::seed(self.real_seed);
        }
    }

    let real_seed = fastrand::get_seed();
    CURRENT.set(Some(Simulated { seed, epoch, start: Instant::now() }));
    fastrand::seed(seed);
    Simulating { real_seed }
}
