//! What the harness needs from an installation.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Debug,
    ops::Range,
    time::Duration,
};

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    history::Leaders,
    request::{self, MatchRequest, MatchResponse},
};
use crate::world::World;

pub(super) trait Fault: Copy + Debug + 'static {
    const ALL: &[Self];
    /// A seed takes the next so many of `ALL`, and one more at random.
    const PER_SEED: usize;

    /// The time from the end of its injection to the start of its healing.
    fn lasts_ms(self) -> Range<u64>;

    /// Whether the API is away from the end of its injection to the start of its healing.
    fn is_outage(self) -> bool {
        false
    }

    /// Whether SDK servers may be unable to store a write, at some time until it has healed.
    fn stops_writes(self) -> bool {
        self.is_outage()
    }

    fn leaders(self) -> Leaders {
        Leaders::One
    }
}

/// How a game leaves its match.
#[derive(Clone, Copy, Debug)]
pub(super) enum Exit {
    /// It calls `Shutdown`, and exits with 0.
    Shutdown,
    /// It exits with 1.
    Crash,
}

impl Exit {
    /// The command for the demo game.
    pub(super) fn packet(self) -> &'static str {
        match self {
            Self::Shutdown => "EXIT",
            Self::Crash => "CRASH",
        }
    }
}

/// One seed's installation, with an empty namespace. Its methods are called concurrently, but there is
/// one fault at a time.
///
/// A stage writes to the history too: `Lost` before it destroys a running game, `Breach` for a broken
/// guarantee that only it can see, and any `Note` that helps to read a failure.
pub(super) trait Stage {
    type Fault: Fault;

    /// The longest wait for an answer, or for Regatta to recover.
    const RECOVERY_TIMEOUT: Duration = Duration::from_secs(120);

    /// Whether its games have SDK servers that the harness can call. If so, they race the matchmaker, and host named players.
    const HAS_SDK: bool = false;

    /// A client for the API as it is now. Its calls may fail during a fault.
    fn world(&self) -> World;

    /// The spec of the Fleet's servers. The workload adds a counter and a list.
    fn server_spec(&self) -> Value {
        self.world().demo_spec(json!({}))
    }

    /// One attempt, which must end by itself.
    async fn allocate(&self, request: &MatchRequest) -> MatchResponse {
        request::post(&self.world(), request).await
    }

    /// `dice` comes from the seed, and is for choices such as the victim.
    async fn inject(&self, fault: Self::Fault, dice: &mut Rng);

    async fn heal(&self, fault: Self::Fault, dice: &mut Rng);

    /// The servers whose games run, found without asking Regatta.
    async fn running(&self) -> BTreeSet<String>;

    /// The port of the SDK's REST routes, for each server whose game runs.
    fn sdk_ports(&self) -> BTreeMap<String, u16> {
        BTreeMap::new()
    }

    /// During a fault, Regatta may hear of it later.
    async fn end_match(&self, server: &str, exit: Exit);

    /// What is still there although the Fleet, its servers and their Pods are gone. It is asked until it
    /// is empty, or the time is up.
    async fn leaks(&self) -> Vec<String>;
}
