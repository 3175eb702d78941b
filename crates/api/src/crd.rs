//! CustomResourceDefinitions, generated from the types.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition,
};
use kube::CustomResourceExt;

use crate::{
    DemandRecord, Fleet, FleetAutoscaler, GameServer, GameServerAllocationPolicy, GameServerRecord, GameServerSet,
    record::GameServerLog,
};

/// A column of `kubectl get`: its name, type and path.
type Column = (&'static str, &'static str, &'static str);

const AGE: Column = ("Age", "date", ".metadata.creationTimestamp");
const SERVER_COLUMNS: &[Column] = &[
    ("State", "string", ".status.state"),
    ("Address", "string", ".status.address"),
    ("Port", "string", ".status.ports[0].port"),
    ("Node", "string", ".status.nodeName"),
    AGE,
];
const REPLICA_COLUMNS: &[Column] = &[
    ("Scheduling", "string", ".spec.scheduling"),
    ("Desired", "integer", ".spec.replicas"),
    ("Current", "integer", ".status.replicas"),
    ("Allocated", "integer", ".status.allocatedReplicas"),
    ("Ready", "integer", ".status.readyReplicas"),
    AGE,
];
const RECORD_COLUMNS: &[Column] = &[
    ("Server", "string", ".spec.server"),
    ("Revision", "integer", ".spec.revision"),
    ("Reason", "string", ".spec.reason"),
    ("Match", "boolean", ".spec.inMatch"),
    ("Node", "string", ".spec.node"),
    AGE,
];
const DEMAND_COLUMNS: &[Column] = &[
    ("Fleet", "string", ".spec.fleet"),
    ("Start", "string", ".spec.start"),
    ("Matches", "integer", ".spec.matches.started"),
    AGE,
];

/// The definitions of the stored kinds. GameServerAllocation is served, but never stored.
///
/// Use these, and not `GameServer::crd()`: that has a status subresource, which the real kind lacks.
pub fn crds() -> Vec<CustomResourceDefinition> {
    serde_json::from_str(include_str!("crds.json")).expect("a test reads it")
}

/// What `cargo xtask generate` writes to `crds.json`. To derive it is too slow for every start.
#[doc(hidden)]
pub fn derive_crds() -> Vec<CustomResourceDefinition> {
    vec![
        without_status_subresource(with_columns(GameServer::crd(), SERVER_COLUMNS)),
        with_columns(GameServerSet::crd(), REPLICA_COLUMNS),
        with_columns(Fleet::crd(), REPLICA_COLUMNS),
        FleetAutoscaler::crd(),
        GameServerAllocationPolicy::crd(),
        with_columns(GameServerRecord::crd(), RECORD_COLUMNS),
        GameServerLog::crd(),
        with_columns(DemandRecord::crd(), DEMAND_COLUMNS),
    ]
}

fn with_columns(mut crd: CustomResourceDefinition, columns: &[Column]) -> CustomResourceDefinition {
    let column = |&(name, kind, path): &Column| CustomResourceColumnDefinition {
        name: name.into(),
        type_: kind.into(),
        json_path: path.into(),
        ..Default::default()
    };
    for version in &mut crd.spec.versions {
        version.additional_printer_columns = Some(columns.iter().map(column).collect());
    }
    crd
}

/// An allocation sets a server's state and its labels in one write, so the status has no path of its own.
fn without_status_subresource(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for subresources in crd.spec.versions.iter_mut().filter_map(|version| version.subresources.as_mut()) {
        subresources.status = None;
    }
    crd
}
