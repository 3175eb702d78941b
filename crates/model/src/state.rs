use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a game server is in its life.
// The list is closed: typed clients drop an object whose state they cannot decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum GameServerState {
    /// Waits for its host ports.
    PortAllocation,
    /// Waits for its Pod to be made.
    Creating,
    /// Its Pod waits for a node.
    Starting,
    /// Has an address, and waits for the game to call `Ready`.
    Scheduled,
    /// The game has called `Ready`.
    RequestReady,
    /// Can be allocated.
    Ready,
    /// Held by the game: neither allocated nor scaled down.
    Reserved,
    /// Hosts a match.
    Allocated,
    /// The game crashed, stopped its health pings or lost its Pod.
    Unhealthy,
    /// Its Pod could not be made.
    Error,
    /// Finished, and about to be deleted.
    Shutdown,
}

impl GameServerState {
    /// Whether the server has yet to turn Ready.
    pub fn is_before_ready(self) -> bool {
        matches!(self, Self::PortAllocation | Self::Creating | Self::Starting | Self::Scheduled | Self::RequestReady)
    }

    /// Whether players may depend on the server, so that no scaling or rollout may end it.
    pub fn is_in_use(self) -> bool {
        matches!(self, Self::Allocated | Self::Reserved)
    }

    /// Whether the game can no longer change the state.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Unhealthy | Self::Shutdown)
    }
}

impl fmt::Display for GameServerState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}
