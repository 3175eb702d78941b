use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Why a game server ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum EndReason {
    /// The game called `Shutdown`, or exited with 0.
    #[default]
    Normal,
    /// The game exited with another code.
    ExitCode,
    /// A signal ended the game.
    Signal,
    /// The game was killed for its use of memory.
    OutOfMemory,
    /// The game wrote more than its Pod's limits allow.
    OutOfDisk,
    /// The game stopped its health pings, or its answers.
    Health,
    /// The game could not be run, or left before it called `Ready`.
    FailedStart,
    /// The node or the cluster wanted the Pod's place.
    Evicted,
    /// The node was lost or shut down, or lost the game.
    NodeLost,
    /// Someone deleted the server or its Pod, or stopped Regatta.
    Removed,
    /// Its set had no need of it, as in a rollout.
    ScaledDown,
    /// Its seats stayed empty for as long as its Fleet allows.
    EmptyRoom,
    /// It outstayed a limit that its Fleet has set.
    LeakLimit,
}

impl EndReason {
    /// Every reason.
    pub const ALL: &[Self] = &[
        Self::Normal,
        Self::ExitCode,
        Self::Signal,
        Self::OutOfMemory,
        Self::OutOfDisk,
        Self::Health,
        Self::FailedStart,
        Self::Evicted,
        Self::NodeLost,
        Self::Removed,
        Self::ScaledDown,
        Self::EmptyRoom,
        Self::LeakLimit,
    ];

    /// Whether the game finished by itself, and well.
    pub fn is_normal(self) -> bool {
        self == Self::Normal
    }

    /// Whether the game crashed, hung or never started. What a node or an operator did is not its fault.
    pub fn is_fault_of_build(self) -> bool {
        use EndReason::{ExitCode, FailedStart, Health, OutOfDisk, OutOfMemory, Signal};
        matches!(self, ExitCode | Signal | OutOfMemory | OutOfDisk | Health | FailedStart)
    }
}

impl fmt::Display for EndReason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

impl FromStr for EndReason {
    type Err = String;

    /// In any case, since users type it.
    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.iter().copied().find(|reason| reason.to_string().eq_ignore_ascii_case(text)).ok_or_else(|| {
            format!("must be one of {}", Vec::from_iter(Self::ALL.iter().map(Self::to_string)).join(", "))
        })
    }
}
