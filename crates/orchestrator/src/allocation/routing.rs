//! Which of a Fleet's builds a request may get, and which it should.

use std::sync::Arc;

use kube::ResourceExt;
use regatta_api::{
    Fleet, GameServer, GameServerSet, GameServerState,
    build::{Canary, Fallback},
};
use regatta_determinism::HashMap;

use super::{request::AllocationRequest, selector::CompiledSelector};
use crate::{conditions, fleet::revision_of, options::FleetOptions, ownership::controller_of, set};

/// A canary that is ahead of its share by so many hundredths of a match gets no more, even if the stable build is short.
const MAX_LEAD: i32 = 200;
/// So much is made up for later, after either build has had too few.
const MAX_DEBT: i32 = 2000;

/// The builds of one Fleet, as its status ranks them.
#[derive(Debug, PartialEq)]
pub(crate) struct Routing {
    /// By the UID of the set.
    revisions: HashMap<String, i64>,
    serving: i64,
    canary: Option<Canary>,
    fallback: Option<Fallback>,
    /// A server as the serving build makes them, if that can stand in for a canary or a failed build.
    pub(crate) substitute: Option<GameServer>,
    closes_old_rooms: bool,
}

impl Routing {
    /// `None` if there is nothing to choose between.
    pub(crate) fn of(fleet: &Fleet, sets: &[Arc<GameServerSet>]) -> Option<Self> {
        let status = fleet.status.as_ref().filter(|_| sets.len() > 1)?;
        let serving = status.serving_revision?;
        let can_stand_in = |set: &GameServerSet| match status.canary {
            Some(_) => conditions::shortage(set).is_none(),
            // The Fleet says itself when the failed build must help out.
            None => status.fallback.is_some(),
        };
        let substitute = sets.iter().find(|set| revision_of(set) == serving && can_stand_in(set));
        Some(Self {
            revisions: sets.iter().filter_map(|set| Some((set.uid()?, revision_of(set)))).collect(),
            serving,
            canary: status.canary,
            // Without the counts, which change with every match.
            fallback: status.fallback.map(|stored| {
                let mut fallback = Fallback::default();
                fallback.failed_revision = stored.failed_revision;
                fallback.last_resort = stored.last_resort;
                fallback
            }),
            substitute: substitute.map(|set| set::ready_server(set)),
            closes_old_rooms: FleetOptions::of(fleet).closes_old_rooms,
        })
    }

    /// Whether a server's match takes no new players.
    pub(crate) fn is_closed_room(&self, server: &GameServer) -> bool {
        let is_old = |revision| revision < self.serving || self.has_failed(revision);
        self.closes_old_rooms && server.state().is_in_use() && self.revision_of(server).is_some_and(is_old)
    }

    fn revision_of(&self, server: &GameServer) -> Option<i64> {
        self.revisions.get(&controller_of(server)?.uid).copied()
    }

    fn has_failed(&self, revision: i64) -> bool {
        self.fallback.is_some_and(|fallback| fallback.failed_revision == revision)
    }

    fn is_canary(&self, revision: i64) -> bool {
        self.canary.is_some_and(|canary| canary.revision == revision)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    Open,
    /// Only if no selector finds an open server.
    LastResort,
    Closed,
}

/// The routing of each Fleet that has several builds.
#[derive(Default)]
pub(super) struct Routes {
    /// By the UID of the Fleet.
    by_fleet: HashMap<String, Route>,
    fleet_by_set: HashMap<String, String>,
}

struct Route {
    routing: Routing,
    /// The hundredths of a match that the canary is short of its share.
    owed: i32,
}

impl Routes {
    /// Says whether that is a change.
    pub(super) fn set(&mut self, fleet: &str, routing: Option<Routing>) -> bool {
        if self.by_fleet.get(fleet).map(|route| &route.routing) == routing.as_ref() {
            return false;
        }
        let old = self.by_fleet.remove(fleet);
        for set in old.iter().flat_map(|old| old.routing.revisions.keys()) {
            self.fleet_by_set.remove(set);
        }
        if let Some(routing) = routing {
            self.fleet_by_set.extend(routing.revisions.keys().map(|set| (set.clone(), fleet.to_owned())));
            let owed = old.filter(|old| old.routing.canary == routing.canary).map_or(0, |old| old.owed);
            self.by_fleet.insert(fleet.to_owned(), Route { routing, owed });
        }
        true
    }

    pub(super) fn has_last_resorts(&self) -> bool {
        self.by_fleet.values().any(|route| route.routing.fallback.is_some())
    }

    pub(super) fn access(
        &self,
        server: &GameServer,
        request: &AllocationRequest,
        selector: &CompiledSelector,
    ) -> Access {
        let Some((Route { routing, owed }, revision)) = self.route_of(server) else { return Access::Open };
        let has_substitute = || routing.substitute.as_ref().is_some_and(|substitute| request.accepts(substitute));
        if server.state() == GameServerState::Allocated {
            let is_closed = routing.is_closed_room(server) && request.seats_new_player(selector);
            return if is_closed { Access::Closed } else { Access::Open };
        }
        match routing.fallback.filter(|_| routing.has_failed(revision)) {
            Some(fallback) if fallback.last_resort || !has_substitute() => Access::LastResort,
            Some(_) => Access::Closed,
            None if routing.is_canary(revision) && *owed <= -MAX_LEAD && has_substitute() => Access::Closed,
            None => Access::Open,
        }
    }

    /// Whether a server is of the build that should get the next match, or the next player.
    pub(super) fn is_preferred(&self, server: &GameServer) -> bool {
        let Some((Route { routing, owed }, revision)) = self.route_of(server) else { return true };
        let is_join = server.state() == GameServerState::Allocated;
        let is_canarys_turn = routing.canary.is_some_and(|canary| owed + i32::from(canary.share) >= 50);
        match routing.is_canary(revision) {
            true => is_join || is_canarys_turn,
            false => revision == routing.serving && (is_join || !is_canarys_turn),
        }
    }

    pub(super) fn is_of_canary(&self, server: &GameServer) -> bool {
        self.route_of(server).is_some_and(|(route, revision)| route.routing.is_canary(revision))
    }

    /// A Ready server is getting a match. Says whether that opens a canary that was too far ahead.
    pub(super) fn count_match(&mut self, server: &GameServer) -> bool {
        let fleet = controller_of(server).and_then(|set| self.fleet_by_set.get(&set.uid));
        let Some(Route { routing, owed }) = fleet.and_then(|fleet| self.by_fleet.get_mut(fleet)) else { return false };
        let Some(canary) = routing.canary else { return false };
        let was_closed = *owed <= -MAX_LEAD;
        let paid = if routing.revision_of(server) == Some(canary.revision) { 100 } else { 0 };
        *owed = (*owed + i32::from(canary.share) - paid).clamp(-MAX_DEBT, MAX_DEBT);
        was_closed && *owed > -MAX_LEAD
    }

    fn route_of(&self, server: &GameServer) -> Option<(&Route, i64)> {
        let route = self.by_fleet.get(self.fleet_by_set.get(&controller_of(server)?.uid)?)?;
        Some((route, route.routing.revision_of(server)?))
    }
}

#[cfg(test)]
mod tests;
