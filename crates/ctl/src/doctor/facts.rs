//! What the doctor knows of a Fleet, and the form in which it reports.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerSet, record::GameServerRecordSpec};

use crate::demand::History;

pub(super) struct Facts {
    pub(super) fleet: Fleet,
    pub(super) sets: Vec<GameServerSet>,
    pub(super) servers: Vec<GameServer>,
    /// Some Pods of the current build.
    pub(super) pods: Vec<Pod>,
    /// The events of the namespace's servers that turned Unhealthy.
    pub(super) endings: Vec<Event>,
    /// The records of the servers that the Fleet's builds have lost, oldest first.
    pub(super) crashes: Vec<GameServerRecordSpec>,
    pub(super) autoscalers: Vec<FleetAutoscaler>,
    /// Read only for a fixed buffer.
    pub(super) demand: Option<History>,
    /// The latest warning about the slowest server or its Pod.
    pub(super) warning: Option<String>,
    /// Whether a dry run of an allocation found a server, or why it failed.
    pub(super) dry_run: Result<bool, String>,
    pub(super) now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub(super) struct Finding {
    pub(super) severity: Severity,
    pub(super) what: String,
    pub(super) advice: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Severity {
    Problem,
    Note,
}

pub(super) fn problem(what: impl Into<String>, advice: impl IntoIterator<Item = impl Into<String>>) -> Finding {
    Finding { severity: Severity::Problem, what: what.into(), advice: advice.into_iter().map(Into::into).collect() }
}

impl Finding {
    pub(super) fn only_if(self, is_problem: bool) -> Self {
        Self { severity: if is_problem { Severity::Problem } else { Severity::Note }, ..self }
    }
}
