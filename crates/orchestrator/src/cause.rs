//! Why a set or a Fleet is degraded.

use regatta_api::{GameServer, GameServerState};
use regatta_runtime::Error;
use serde::Deserialize;

use crate::server::ending::end_cause;

/// The `reason` of a `Degraded` condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(crate) enum Reason {
    /// Games end before they are Ready, or just after.
    CrashLoop,
    /// A container waits for its image, its configuration or its next restart.
    CannotStart,
    /// The API refuses the servers or their Pods.
    FailedCreate,
    QuotaExceeded,
    /// Nodes that would do are full.
    NoRoom,
    /// No node would do, full or not.
    Unschedulable,
    NeverReady,
    /// Games crash or hang in play.
    LosingMatches,
}

impl Reason {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        serde_json::from_value(text.into()).ok()
    }

    /// Whether removing other servers could help.
    pub(crate) fn is_lack_of_space(self) -> bool {
        matches!(self, Self::QuotaExceeded | Self::NoRoom)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cause {
    pub(crate) reason: Reason,
    pub(crate) message: String,
}

impl Cause {
    pub(crate) fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    /// The API's answer to a request to make a set, a server or a Pod.
    pub(crate) fn refusal(answer: impl ToString) -> Self {
        let message = answer.to_string();
        let reason = if message.contains("exceeded quota") { Reason::QuotaExceeded } else { Reason::FailedCreate };
        Self { reason, message }
    }

    /// Why a server that never turned Ready is now Error, Unhealthy or Shutdown.
    pub(crate) fn of_failed(server: &GameServer) -> Self {
        match server.state() {
            GameServerState::Error => Self::refusal(end_cause(server)),
            _ => Self::new(Reason::CrashLoop, format!("Servers end before they are Ready. {}", end_cause(server))),
        }
    }

    pub(crate) fn of_early_crash(server: &GameServer) -> Self {
        Self::new(Reason::CrashLoop, format!("Servers end just after they are Ready. {}", end_cause(server)))
    }
}

/// Whether a write has not landed, and would fail again: by a quota, a policy or a rule.
pub(crate) fn is_refusal(error: &Error) -> bool {
    error.status().is_some_and(|status| [400, 403, 413, 422].contains(&status.code))
}
