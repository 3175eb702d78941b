//! Which of a set's servers move to another node, and which nodes their replacements avoid.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::{Node, Toleration};
use regatta_api::{GameServer, GameServerSet};

use super::{Avoidance, heartbeats::Overdue, leaving};
use crate::{GamePod, ownership::controller_of};

/// Why an unused server should make way for one on another node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum MoveReason {
    NodeLeaving,
    NodeSilent,
    Consolidation,
}

/// What holds for all servers of one set.
#[derive(Default)]
pub(super) struct Observed {
    /// Whether its Pods name their node.
    pub(super) is_pinned: bool,
    /// Whether its Fleet's strategy is `Recreate`.
    pub(super) recreates: bool,
    pub(super) overdue: BTreeMap<String, Overdue>,
    /// What its new Pods avoid.
    pub(super) avoidance: Avoidance,
}

/// A server moves only if its replacement would land elsewhere, or moving would never end.
pub(super) fn reason(
    observed: &Observed,
    server: &GameServer,
    node: &Node,
    pod: impl FnOnce() -> Option<Arc<GamePod>>,
) -> Option<MoveReason> {
    let name = server.node_name().filter(|_| !observed.is_pinned && !server.state().is_in_use())?;
    // Under `Recreate`, its game may still run and write to its world, so no second one may start on a suspicion.
    let is_silent = !observed.recreates && observed.overdue.get(name) == Some(&Overdue::Silent);
    // Most nodes have no taint, and their servers' Pods need no look.
    if leaving::repels(node, &[])
        && let Some(reason) = repelled_for(node, pod()?.tolerations(), is_silent)
    {
        return Some(reason);
    }
    let is_avoided = is_silent && observed.avoidance.silent.iter().any(|silent| silent == name);
    let is_emptied = observed.avoidance.being_emptied.as_deref() == Some(name);
    is_avoided.then_some(MoveReason::NodeSilent).or(is_emptied.then_some(MoveReason::Consolidation))
}

/// The reason to move off a node that the scheduler would not choose again.
fn repelled_for(node: &Node, tolerations: &[Toleration], is_silent: bool) -> Option<MoveReason> {
    let reason = leaving::departure(node, tolerations).map(|_| MoveReason::NodeLeaving);
    reason.or(is_silent.then_some(MoveReason::NodeSilent)).filter(|_| leaving::repels(node, tolerations))
}

/// Every new Pod avoids the silent nodes. The one being emptied is avoided only by a set that consolidates, and has a
/// server there.
pub(super) fn avoidance(
    mut found: Avoidance,
    consolidating: Option<&GameServerSet>,
    servers_on: impl FnOnce(&str) -> Vec<Arc<GameServer>>,
) -> Avoidance {
    let is_member = |server: &GameServer, set: &GameServerSet| {
        controller_of(server).map(|owner| &owner.uid) == set.metadata.uid.as_ref()
    };
    found.being_emptied = found
        .being_emptied
        .filter(|node| consolidating.is_some_and(|set| servers_on(node).iter().any(|server| is_member(server, set))));
    found
}

#[cfg(test)]
mod tests {
    use regatta_api::GameServerState::{Allocated, Ready, Reserved};
    use serde_json::{Value, from_value, json};

    use super::{MoveReason::*, *};
    use crate::fixtures::{changed, server_on, server_spec};

    /// For a server on the node `n`, of which the words hold.
    fn reason_if(facts: &str) -> Option<MoveReason> {
        let (mut observed, mut state, mut has_pod) = (Observed::default(), Ready, true);
        let (mut taints, mut tolerations) = (Vec::new(), Vec::new());
        let taint = |key| json!({"key": key, "effect": "NoSchedule"});
        for fact in facts.split_whitespace() {
            match fact {
                "pinned" => observed.is_pinned = true,
                "recreates" => observed.recreates = true,
                "late" => _ = observed.overdue.insert("n".into(), Overdue::Late),
                "silent" => _ = observed.overdue.insert("n".into(), Overdue::Silent),
                "avoided" => observed.avoidance.silent.push("n".into()),
                "emptied" => observed.avoidance.being_emptied = Some("n".into()),
                "another-emptied" => observed.avoidance.being_emptied = Some("other".into()),
                "tainted" => taints.push(taint("karpenter.sh/disrupted")),
                "unreachable" => taints.push(taint("node.kubernetes.io/unreachable")),
                "tolerant" => tolerations.push(json!({"operator": "Exists"})),
                "allocated" => state = Allocated,
                "reserved" => state = Reserved,
                "podless" => has_pod = false,
                _ => panic!("{fact} is no fact"),
            }
        }
        let node = from_value(json!({"spec": {"taints": taints}})).unwrap();
        let mut pod =
            from_value(json!({"metadata": {}, "spec": {"containers": [], "tolerations": tolerations}})).unwrap();
        crate::transform::pod(&mut pod);
        reason(&observed, &server_on("n", "a", state), &node, || has_pod.then(|| Arc::new(pod)))
    }

    #[test]
    fn an_unused_server_moves_if_its_replacement_would_land_elsewhere() {
        for (facts, expected) in [
            ("", None),
            ("tainted", Some(NodeLeaving)),
            ("tainted tolerant", None),
            ("tainted pinned", None),
            ("tainted allocated", None),
            ("tainted reserved", None),
            ("tainted podless", None),
            ("tainted recreates", Some(NodeLeaving)),
            ("tainted silent avoided emptied", Some(NodeLeaving)),
            ("late", None),
            ("silent", None),
            ("silent avoided", Some(NodeSilent)),
            ("silent avoided emptied", Some(NodeSilent)),
            ("silent avoided recreates", None),
            ("unreachable", None),
            ("unreachable late", None),
            ("unreachable silent", Some(NodeSilent)),
            ("unreachable silent tolerant", None),
            ("unreachable silent recreates", None),
            ("emptied", Some(Consolidation)),
            ("emptied tainted tolerant", Some(Consolidation)),
            ("another-emptied", None),
        ] {
            assert_eq!(reason_if(facts), expected, "{facts}");
        }
    }

    #[test]
    fn only_a_set_that_moves_off_the_emptied_node_avoids_it() {
        let spec = json!({"replicas": 1, "template": {"spec": server_spec("game")}});
        let set: GameServerSet = from_value(json!({"metadata": {"uid": "ours"}, "spec": spec})).unwrap();
        let owned_by = |uid| -> Value {
            let owner = json!({
                "apiVersion": "agones.dev/v1", "kind": "GameServerSet", "name": uid, "uid": uid, "controller": true,
            });
            json!({"metadata": {"ownerReferences": [owner]}})
        };
        let found = Avoidance { silent: vec!["silent".into()], being_emptied: Some("n".into()) };
        for (consolidating, owners, is_avoided) in [
            (Some(&set), &["theirs", "ours"][..], true),
            (Some(&set), &["theirs"], false),
            (Some(&set), &[], false),
            (None, &["ours"], false),
        ] {
            let servers_on =
                |node: &str| owners.iter().map(|uid| changed(&server_on(node, "a", Ready), owned_by(*uid))).collect();
            let expected = Avoidance { being_emptied: is_avoided.then(|| "n".into()), ..found.clone() };
            assert_eq!(avoidance(found.clone(), consolidating, servers_on), expected, "{owners:?}");
        }
    }
}
