//! What keeps a Pod from starting, for now.

use super::pod;
use crate::{
    GamePod,
    cause::{Cause, Reason},
    nodes::Avoidance,
};

/// How Kubernetes' scheduler, and the node agent, say that other Pods are in the way.
const LACK_OF_ROOM: [&str; 5] = ["Insufficient ", "Too many pods", "free ports", "pod anti-affinity", "belongs to Pod"];
/// A container that waits for one of these reasons is on its way.
const ROUTINE_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

pub(crate) fn pending_reason(pod: &GamePod) -> Option<Cause> {
    if let Some(refusal) = pod::scheduling_refusal(pod) {
        // Its move is about to be called off.
        if Avoidance::of(pod).being_emptied.is_some() {
            return None;
        }
        let lacks_room = LACK_OF_ROOM.iter().any(|phrase| refusal.contains(phrase));
        let reason = if lacks_room { Reason::NoRoom } else { Reason::Unschedulable };
        return Some(Cause::new(reason, format!("A Pod fits no node: {refusal}")));
    }
    let status = pod.status.as_ref()?;
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    containers.find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason = waiting.reason.as_deref().filter(|reason| !ROUTINE_WAITS.contains(reason))?;
        let name = &container.name;
        let detail = waiting.message.as_deref().unwrap_or_default();
        Some(match container.last_state.as_ref().and_then(|state| Some(state.terminated.as_ref()?.exit_code)) {
            Some(code) => Cause::new(Reason::CrashLoop, format!("Container {name} exited with code {code}")),
            None => Cause::new(Reason::CannotStart, format!("Container {name} cannot start: {reason}. {detail}")),
        })
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reason(status: Value) -> Option<Reason> {
        let mut pod = serde_json::from_value(json!({"status": status})).unwrap();
        let of_whole = pending_reason(&pod);
        crate::transform::pod(&mut pod);
        assert_eq!(pending_reason(&pod), of_whole);
        of_whole.map(|cause| cause.reason)
    }

    #[test]
    fn a_full_cluster_is_told_from_one_where_no_node_would_do() {
        let refused = |message| reason(json!({"conditions": [{"reason": "Unschedulable", "message": message}]}));
        assert_eq!(
            refused("0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient cpu."),
            Some(Reason::NoRoom)
        );
        assert_eq!(refused("1 node(s) didn't have free ports for the requested pod ports."), Some(Reason::NoRoom));
        assert_eq!(refused("3 node(s) didn't match Pod's node affinity/selector."), Some(Reason::Unschedulable));
    }

    #[test]
    fn only_a_container_that_is_stuck_gives_a_pending_reason() {
        let waiting = |why, last| {
            reason(json!({"containerStatuses": [{"state": {"waiting": {"reason": why}}, "lastState": last}]}))
        };
        assert_eq!(waiting("ContainerCreating", json!({})), None);
        assert_eq!(waiting("ImagePullBackOff", json!({})), Some(Reason::CannotStart));
        assert_eq!(waiting("CrashLoopBackOff", json!({"terminated": {"exitCode": 3}})), Some(Reason::CrashLoop));
    }
}
