//! What a set's plan and status are made from.

use std::sync::Arc;

use regatta_api::{GameServer, GameServerSet, PodTemplate};
use serde_json::Value;

use super::backoff::CrashLoopBackoff;
use crate::cause::Cause;

#[derive(Clone, Copy)]
pub(crate) struct Observed<'a> {
    pub(crate) set: &'a GameServerSet,
    pub(crate) servers: &'a [Arc<GameServer>],
    pub(crate) backoff: &'a CrashLoopBackoff,
    /// How many more servers the set may have, if its Fleet [waits for old ones to exit](crate::recreate).
    pub(crate) free_places: Option<usize>,
    /// How many nodes take Pods; at least one.
    pub(crate) nodes: usize,
    /// The number of Ready and Allocated servers on a node, over all sets.
    pub(crate) load: &'a dyn Fn(&str) -> usize,
    pub(crate) is_cordoned: &'a dyn Fn(&str) -> bool,
    /// What keeps a server's Pod from starting.
    pub(crate) pending_reason: &'a dyn Fn(&GameServer) -> Option<Cause>,
}

impl Observed<'_> {
    /// Passes are short, so that a new spec takes effect soon. Their own writes start the next. A large set has
    /// [fewer passes](crate::debounce), and so must do more in each.
    pub(super) fn max_per_pass(&self) -> usize {
        (self.servers.len() / 64).max(64)
    }

    /// Whether a server is unused on a cordoned node, and could be made elsewhere.
    pub(super) fn should_move(&self, server: &GameServer) -> bool {
        !server.state().is_in_use()
            && server.node_name().is_some_and(self.is_cordoned)
            && respects_cordons(&self.set.spec.template.spec.template)
    }
}

/// Whether a replacement would land elsewhere. If not, moving would never end.
fn respects_cordons(template: &PodTemplate) -> bool {
    let pod = template.as_json().get("spec").unwrap_or(&Value::Null);
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let tolerates_cordon = |toleration: &Value| {
        ["", "node.kubernetes.io/unschedulable"].contains(&&*text(&toleration["key"]))
            && ["", "NoSchedule"].contains(&&*text(&toleration["effect"]))
    };
    text(&pod["nodeName"]).is_empty() && !pod["tolerations"].as_array().into_iter().flatten().any(tolerates_cordon)
}
