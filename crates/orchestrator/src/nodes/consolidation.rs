//! Picks the node to empty: one at a time, of those that have long held nothing but unused servers.
//!
//! Only the scheduler knows whether the other nodes have room. So the move is tried, and is called off when a replacement
//! finds none.

use std::{sync::Arc, time::Duration};

use regatta_api::{Fleet, GameServer, GameServerSet, Scheduling};
use regatta_determinism::HashMap;
use regatta_runtime::Change;
use tokio::time::Instant;

use super::avoidance::is_pinned;
use crate::{conditions, fleet::status::is_rolled_out, options::FleetOptions, ownership::controller_of, recreate};

/// A replacement that hangs, or a Pod that never goes, must not keep other nodes from their turn.
const TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// A step looks at every server, so a large cluster takes fewer.
const SPACING_PER_SERVER: Duration = Duration::from_micros(100);

/// How long a node must have been idle before this set's servers move off it. `None` if they may not move now.
pub(super) fn delay_of(set: &GameServerSet, fleet: &Fleet) -> Option<Duration> {
    let is_degraded = set.status.as_ref().is_some_and(|status| conditions::degradation(&status.conditions).is_some());
    let may_move = set.spec.scheduling == Some(Scheduling::Packed)
        && !is_degraded
        && is_rolled_out(fleet)
        && !recreate::applies_to(fleet)
        && !is_pinned(set);
    FleetOptions::of(fleet).consolidate_after.filter(|_| may_move)
}

pub(super) struct Observed<'a> {
    pub(super) servers_on: &'a dyn Fn(&str) -> Vec<Arc<GameServer>>,
    /// The [`delay_of`] a server's set.
    pub(super) delay_of: &'a dyn Fn(&GameServer) -> Option<Duration>,
}

#[derive(Default)]
pub(super) struct Consolidation {
    /// When each node last had a server in use, or else got its first.
    idle_since: HashMap<String, Instant>,
    /// When a replacement last found no room, by the UID of its set.
    no_room_at: HashMap<String, Instant>,
    /// With the time at which that began.
    being_emptied: Option<(String, Instant)>,
    next_step: Option<Instant>,
}

impl Consolidation {
    pub(super) fn being_emptied(&self) -> Option<&str> {
        self.being_emptied.as_ref().map(|(node, _)| node.as_str())
    }

    /// A match may begin and end between two steps.
    pub(super) fn observe(&mut self, change: &Change<GameServer>, now: Instant) {
        let is_used = change.before().into_iter().chain(change.after()).any(|server| server.state().is_in_use());
        let Some(node) = change.after().or(change.before()).and_then(|server| server.node_name()) else { return };
        match self.idle_since.get_mut(node) {
            Some(since) if is_used => *since = now,
            Some(_) => {}
            None => _ = self.idle_since.insert(node.into(), now),
        }
    }

    pub(super) fn forget_set(&mut self, uid: &str) {
        self.no_room_at.remove(uid);
    }

    /// The set's servers on fuller nodes would fit no better, so all wait for its delay again.
    pub(super) fn call_off(&mut self, node: &str, replacement: &GameServer, now: Instant) {
        self.no_room_at.extend(controller_of(replacement).map(|set| (set.uid.clone(), now)));
        if self.being_emptied() == Some(node) {
            self.stop(now);
        }
    }

    pub(super) fn step(&mut self, observed: &Observed, now: Instant) {
        if self.next_step.is_some_and(|next| now < next) {
            return;
        }
        let mut servers = HashMap::default();
        self.idle_since.retain(|node, _| {
            let on_node = (observed.servers_on)(node);
            !on_node.is_empty() && servers.insert(node.clone(), on_node).is_none()
        });
        let count = servers.values().map(Vec::len).sum::<usize>();
        self.next_step = Some(now + SPACING_PER_SERVER * u32::try_from(count).unwrap_or(u32::MAX));
        let is_due = |node: &str| servers.len() > 1 && self.is_due(node, &servers[node], observed, now);
        match &self.being_emptied {
            Some((node, since)) if servers.contains_key(node) && is_due(node) && now - *since < TIMEOUT => {}
            Some(_) => self.stop(now),
            None => {
                let due = servers.iter().filter(|(node, _)| is_due(node));
                self.being_emptied =
                    due.min_by_key(|(node, on_it)| (on_it.len(), *node)).map(|(node, _)| (node.clone(), now));
            }
        }
    }

    fn stop(&mut self, now: Instant) {
        if let Some((node, _)) = self.being_emptied.take() {
            self.idle_since.entry(node).and_modify(|since| *since = now);
        }
    }

    fn is_due(&self, node: &str, servers: &[Arc<GameServer>], observed: &Observed, now: Instant) -> bool {
        if servers.iter().any(|server| server.state().is_in_use()) {
            return false;
        }
        let staying = servers.iter().filter(|server| !server.is_leaving());
        let one_of_each_set: HashMap<_, _> =
            staying.map(|server| (controller_of(&**server).map(|set| &set.uid), server)).collect();
        // A node that is being emptied keeps its turn until its last Pod has gone, or that would draw the next replacements.
        let has_work = !one_of_each_set.is_empty() || self.being_emptied() == Some(node);
        has_work
            && one_of_each_set.into_iter().all(|(set, server)| {
                let no_room_at = set.and_then(|uid| self.no_room_at.get(uid));
                let since = no_room_at.map_or(self.idle_since[node], |at| self.idle_since[node].max(*at));
                (observed.delay_of)(server).is_some_and(|delay| now - since >= delay)
            })
    }
}

#[cfg(test)]
mod tests;
