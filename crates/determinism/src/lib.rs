//! What code must use to give the same history for one seed of a simulation.
//!
//! | For | Use | Not |
//! |---|---|---|
//! | The date | [`now`] | `Timestamp::now`, `SystemTime::now` |
//! | A span of time | `tokio::time::Instant` | `std::time::Instant` |
//! | Chance | [`uuid`], and the functions of `fastrand` | `Uuid::new_v4` |
//! | A hash table | [`HashMap`], [`HashSet`] | Those of `std` |
//! | A value that several tasks wait on | [`Watched`] | `tokio::sync::watch` |
//! | The first of several futures | `tokio::select!` with `biased;` | `select!` without it |
//!
//! Outside a simulation, each is as real and as random as what it replaces. Clippy enforces the first four rows in the
//! crates that are simulated.

mod hash;
mod simulated;
mod watched;

pub use hash::{HashMap, HashSet, RandomState};
use jiff::Timestamp;
#[cfg(feature = "simulation")]
pub use simulated::simulate;
use uuid::Uuid;
pub use watched::Watched;

/// The date and time. In a simulation, it is the simulated one.
pub fn now() -> Timestamp {
    simulated::current().map_or_else(Timestamp::now, |simulated| simulated.epoch + simulated.start.elapsed())
}

/// A random UUID, which cannot be guessed. In a simulation, it follows from the seed.
pub fn uuid() -> Uuid {
    match simulated::current() {
        Some(_) => uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid(),
        None => Uuid::new_v4(),
    }
}

#[cfg(all(test, feature = "simulation"))]
mod tests {
    use std::time::Duration;

    use super::*;

    fn draw() -> (Uuid, Vec<u32>) {
        (uuid(), HashSet::from_iter(0..50).into_iter().collect())
    }

    #[tokio::test(start_paused = true)]
    async fn a_seed_decides_chance_and_order_only_while_it_is_simulated() {
        let [first, again, other] = [1, 1, 2].map(|seed| {
            let _simulating = simulate(seed, Timestamp::UNIX_EPOCH);
            draw()
        });
        assert_eq!(first, again);
        assert!(first.0 != other.0 && first.1 != other.1);

        let [real, also_real] = [1, 1].map(|seed| {
            fastrand::seed(seed);
            draw()
        });
        assert!(real.0 != also_real.0 && real.1 != also_real.1);
    }

    #[tokio::test(start_paused = true)]
    async fn the_date_follows_the_paused_clock() {
        let simulating = simulate(0, Timestamp::UNIX_EPOCH);
        tokio::time::sleep(Duration::from_secs(90)).await;
        assert_eq!(now().as_second(), 90);
        drop(simulating);
        assert!(now().as_second() > 1_700_000_000);
    }
}
