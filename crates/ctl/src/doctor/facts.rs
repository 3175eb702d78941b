//! What the doctor knows of a Fleet, and the form in which it reports.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    api::core::v1::{Event, Pod},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::ResourceExt;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerSet, GameServerState, record::GameServerRecordSpec};

use crate::{demand::History, platform::Platform};

pub(super) const CHECK_INSTALLATION: &str = "Check that Regatta runs: `regatta status`";

pub(super) struct Facts {
    pub(super) platform: Platform,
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

impl Facts {
    pub(super) fn name(&self) -> String {
        self.fleet.name_any()
    }

    pub(super) fn count(&self, state: GameServerState) -> usize {
        self.servers.iter().filter(|server| server.state() == state && !server.is_leaving()).count()
    }

    pub(super) fn age_of(&self, object: &ObjectMeta) -> SignedDuration {
        object.creation_timestamp.as_ref().map(|created| self.now.duration_since(created.0)).unwrap_or_default()
    }

    pub(super) fn make_room(&self) -> &'static str {
        self.platform.pick(
            "Lower the replicas or the game's requests, or start `regatta up` with a wider --port-range",
            "Add nodes, widen the port range, or lower the replicas or the game's requests",
        )
    }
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
