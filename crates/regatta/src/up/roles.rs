//! The roles of `regatta token create`. Each lists what it allows, so a new kind is closed to all until it is named here.

use regatta_apiserver::Role;

const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["create", "update", "patch", "delete", "deletecollection"];

const AGONES: &[&str] = &["fleets", "fleets/scale", "gameserversets", "gameserversets/scale", "gameservers"];

pub(super) fn all() -> [Role; 3] {
    [reading("view"), allocate(), deploy()]
}

fn reading(name: &'static str) -> Role {
    Role::new(name)
        .allow("agones.dev", AGONES, READ)
        .allow("autoscaling.agones.dev", &["fleetautoscalers"], READ)
        .allow("multicluster.agones.dev", &["gameserverallocationpolicies"], READ)
        .allow("regatta.dev", &["gameserverrecords", "demandrecords"], READ)
        .allow("apps", &["controllerrevisions"], READ)
        .allow("metrics.k8s.io", &["pods", "nodes"], READ)
        .allow("", &["pods", "pods/log", "events", "nodes", "namespaces", "persistentvolumeclaims"], READ)
        // `kubectl describe` asks for these. It copes with kinds that are not served, but not with a refusal.
        .allow("", &["resourcequotas", "limitranges"], READ)
}

fn allocate() -> Role {
    Role::new("allocate").allow("allocation.agones.dev", &["gameserverallocations"], &["create"])
}

fn deploy() -> Role {
    reading("deploy")
        .allow("agones.dev", AGONES, WRITE)
        .allow("autoscaling.agones.dev", &["fleetautoscalers"], WRITE)
        .allow("multicluster.agones.dev", &["gameserverallocationpolicies"], WRITE)
        .allow("", &["configmaps", "secrets"], READ)
        .allow("", &["configmaps", "secrets", "persistentvolumeclaims"], WRITE)
        // Deleting a namespace would end all of its matches at once.
        .allow("", &["namespaces"], &["create", "update", "patch"])
}
