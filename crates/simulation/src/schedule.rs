//! How long each message takes, and which fault strikes it.
//!
//! Both follow from the seed and the message's [`Site`], and not from what was drawn before. So leaving one fault out
//! leaves the others where they were, as far as the run still gets there. Shrinking relies on that.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

use crate::Fault;

/// A run with more would only be harder to shrink.
const MAX_FAULTS: usize = 64;
/// All of a run's faults together last no longer, so that a workload that waits for a controller does not give up.
const MAX_TOTAL_DURATION: Duration = Duration::from_mins(3);
/// In seconds. The longest outlasts a Lease, and the framework's wait for its caches.
const DURATIONS: (f64, f64) = (0.01, 40.0);
/// How many of a run's messages are picked for a fault. Some then escape, since no kind in use can strike them.
const TARGETS: (f64, f64) = (2.0, 40.0);
/// With more, a controller would hardly get to the steps in which its bugs are.
const MAX_RATE: f64 = 0.5;
const MAX_LATENCY_MS: u64 = 5;

/// The messages of one process with one verb for one resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Channel {
    /// In the order of their starts. A name may be a generated one, which changes as a run is shrunk.
    pub(crate) process: usize,
    pub(crate) verb: &'static str,
    pub(crate) resource: Arc<str>,
}

/// A channel, and how many messages it had before this one.
pub(crate) type Site = (Channel, u64);

/// A fault at its site.
#[derive(Clone)]
pub(crate) struct Strike {
    pub(crate) site: Site,
    pub(crate) fault: Fault,
    duration: Duration,
}

/// What becomes of one message.
pub(crate) struct Delivery {
    /// The way there, and the way back.
    pub(crate) latency: [Duration; 2],
    pub(crate) fault: Option<Fault>,
    pub(crate) duration: Duration,
    /// For any further choice.
    pub(crate) rng: Rng,
}

pub(crate) struct Schedule {
    seed: u64,
    rate: f64,
    kinds: Vec<Fault>,
    has_stopped: bool,
    /// If they are given, the seed decides only the latencies.
    only: Option<Vec<Strike>>,
    counts: BTreeMap<Channel, u64>,
    /// How many messages a fault could have struck.
    pub(crate) exposed: u64,
    pub(crate) struck: Vec<Strike>,
    /// When the last fault ends.
    pub(crate) healed_at: Instant,
}

impl Schedule {
    /// Each seed uses some of the kinds, since one fault often hides the effect of another. `size` is how many
    /// messages are exposed in a run without faults.
    pub(crate) fn new(seed: u64, kinds: &[Fault], size: u64, only: Option<Vec<Strike>>) -> Self {
        let mut rng = rng_for(seed, "kinds");
        let share = [0.2, 0.5, 1.0][rng.usize(..3)];
        let sure = rng.choice(kinds);
        let kinds = kinds.iter().filter(|kind| rng.f64() < share || Some(*kind) == sure).copied().collect();
        Self {
            seed,
            rate: (log_uniform(&mut rng, TARGETS) / size as f64).min(MAX_RATE),
            has_stopped: false,
            exposed: 0,
            kinds,
            only,
            counts: BTreeMap::new(),
            struck: Vec::new(),
            healed_at: Instant::now(),
        }
    }

    pub(crate) fn stop_faults(&mut self) {
        self.has_stopped = true;
    }

    /// Decides on the channel's next message, to which the faults in `possible` can happen.
    pub(crate) fn next(&mut self, channel: Channel, possible: &[Fault]) -> Delivery {
        let count = self.counts.entry(channel.clone()).or_default();
        let site = (channel, *count);
        *count += 1;
        let possible = if self.has_stopped { &[] } else { possible };
        self.exposed += u64::from(!possible.is_empty());

        let mut rng = rng_for(self.seed, &site);
        let latency = [(); 2].map(|()| Duration::from_millis(rng.u64(1..=MAX_LATENCY_MS)));
        let for_strike = rng.fork();
        let strike = match &self.only {
            Some(strikes) => {
                strikes.iter().find(|strike| strike.site == site && possible.contains(&strike.fault)).cloned()
            }
            None => self.draw(site, possible, for_strike),
        };
        let Some(strike) = strike else { return Delivery { latency, fault: None, duration: Duration::ZERO, rng } };
        let Strike { fault, duration, .. } = strike;
        self.struck.push(strike);
        self.healed_at = self.healed_at.max(Instant::now() + duration);
        Delivery { latency, fault: Some(fault), duration, rng }
    }

    fn draw(&self, site: Site, possible: &[Fault], mut rng: Rng) -> Option<Strike> {
        if rng.f64() >= self.rate || self.struck.len() == MAX_FAULTS {
            return None;
        }
        let fault = *rng.choice(Vec::from_iter(possible.iter().filter(|kind| self.kinds.contains(kind))))?;
        let milliseconds = if fault.lasts() { log_uniform(&mut rng, DURATIONS) * 1000.0 } else { 0.0 };
        let duration = Duration::from_millis(milliseconds as u64);
        let so_far: Duration = self.struck.iter().map(|strike| strike.duration).sum();
        (so_far + duration <= MAX_TOTAL_DURATION).then_some(Strike { site, fault, duration })
    }
}

/// A generator of its own for each purpose.
pub(crate) fn rng_for(seed: u64, purpose: impl std::hash::Hash) -> Rng {
    Rng::with_seed(digest((seed, purpose)))
}

/// The same in every process.
pub(crate) fn digest(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

fn log_uniform(rng: &mut Rng, (low, high): (f64, f64)) -> f64 {
    low * (high / low).powf(rng.f64())
}
