//! Fleets in which a server starts only after the one that it replaces has exited, and so has saved its world.
//!
//! Such a Fleet never has more servers than `replicas`, and a server counts until its Pod is gone. So a game that is
//! slow to exit holds up one replacement, and not the whole Fleet.

use jiff::{SignedDuration, Timestamp};
use regatta_api::{Fleet, GameServer, PodTemplate, fleet::StrategyType};
use regatta_manifest::items;
use serde_json::Value;

use crate::GamePod;

/// A Pod that is still there this long after its grace period is on a lost node, or has someone's finalizer.
const DELETION_TIMEOUT: SignedDuration = SignedDuration::from_mins(1);

/// Whether the Fleet asks for `Recreate`, or has one server that writes to a lasting folder.
///
/// Servers that run side by side can share a folder already, so a surge does them no harm.
pub(crate) fn applies_to(fleet: &Fleet) -> bool {
    let is_asked_for = fleet.spec.strategy.as_ref().is_some_and(|it| it.kind == Some(StrategyType::Recreate));
    is_asked_for || (fleet.spec.replicas == Some(1) && writes_lasting_folder(&fleet.spec.template.spec.template))
}

/// Whether a server counts against its Fleet's `replicas`.
pub(crate) fn takes_a_place(server: &GameServer, pod: Option<&GamePod>, now: Timestamp) -> bool {
    // A Pod's `deletionTimestamp` is the end of its grace period.
    let is_overdue = |pod: &GamePod| {
        pod.metadata.deletion_timestamp.as_ref().is_some_and(|due| now.duration_since(due.0) > DELETION_TIMEOUT)
    };
    !server.is_leaving() || pod.is_some_and(|pod| !is_overdue(pod))
}

fn writes_lasting_folder(template: &PodTemplate) -> bool {
    let pod = template.as_json().get("spec").unwrap_or(&Value::Null);
    let is_lasting = |volume: &&Value| {
        let claim = &volume["persistentVolumeClaim"];
        volume["hostPath"].is_object() || (claim.is_object() && claim["readOnly"] != true)
    };
    let is_written = |volume: &Value| {
        let containers = items(&pod["containers"]).chain(items(&pod["initContainers"]));
        let mut mounts = containers.flat_map(|container| items(&container["volumeMounts"]));
        mounts.any(|mount| mount["name"] == volume["name"] && mount["readOnly"] != true)
    };
    items(&pod["volumes"]).filter(is_lasting).any(is_written)
}

#[cfg(test)]
mod tests {
    use regatta_api::GameServerState::{Shutdown, Unhealthy};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, fleet, merged, server_on};

    #[test]
    fn a_fleet_that_does_not_ask_is_recreated_only_if_its_one_server_writes_to_a_lasting_folder() {
        let claim = |read_only| json!({"persistentVolumeClaim": {"claimName": "world", "readOnly": read_only}});
        let host_path = json!({"hostPath": {"path": "/srv/world"}});
        for (replicas, source, mount, expected) in [
            (1, claim(false), json!({}), true),
            (1, host_path.clone(), json!({}), true),
            (2, host_path.clone(), json!({}), false),
            (1, host_path.clone(), json!({"readOnly": true}), false),
            (1, host_path, json!({"name": "another"}), false),
            (1, claim(true), json!({}), false),
            (1, json!({"emptyDir": {}}), json!({}), false),
        ] {
            let [volume, mount] = [source, mount].map(|changes| merged::<Value>(json!({"name": "data"}), changes));
            let pod = json!({"volumes": [volume], "containers": [{"name": "game", "volumeMounts": [mount]}]});
            let changes = json!({"spec": {"template": {"spec": {"template": {"spec": pod}}}}});
            assert_eq!(applies_to(&merged(json!(fleet("game:1", replicas)), changes)), expected, "{replicas} of {pod}");
        }
    }

    #[test]
    fn a_server_that_is_leaving_keeps_its_place_until_its_pod_is_gone_or_overdue() {
        let pod: GamePod = merged(json!({"metadata": {"deletionTimestamp": at(30)}}), json!({}));
        let leaving = server_on("n", "a", Shutdown);
        assert!(takes_a_place(&server_on("n", "a", Unhealthy), None, at(0)));
        assert!(takes_a_place(&leaving, Some(&pod), at(90)));
        assert!(!takes_a_place(&leaving, Some(&pod), at(91)));
        assert!(!takes_a_place(&leaving, None, at(0)));
    }
}
