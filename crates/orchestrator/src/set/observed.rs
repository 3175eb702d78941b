//! What a set's plan and status are made from.

use std::{ops::RangeInclusive, sync::Arc};

use regatta_api::{GameServer, GameServerSet};

use super::backoff::CrashLoopBackoff;
use crate::{cause::Cause, nodes::MoveReason};

#[derive(Clone, Copy)]
pub(crate) struct Observed<'a> {
    pub(crate) set: &'a GameServerSet,
    pub(crate) servers: &'a [Arc<GameServer>],
    pub(crate) backoff: &'a CrashLoopBackoff,
    /// How many more servers the set may have, if its Fleet [waits for old ones to exit](crate::recreate).
    pub(crate) free_places: Option<usize>,
    /// What [its Fleet's next size](super::next_size) will make of the set's, if that is known. It is costly to find.
    pub(crate) next_size: &'a dyn Fn() -> Option<RangeInclusive<usize>>,
    /// How many nodes take Pods; at least one.
    pub(crate) nodes: usize,
    /// The number of Ready and Allocated servers on a node, over all sets.
    pub(crate) load: &'a dyn Fn(&str) -> usize,
    /// Only an unused server has one.
    pub(crate) move_reason: &'a dyn Fn(&GameServer) -> Option<MoveReason>,
    /// What keeps a server's Pod from starting.
    pub(crate) pending_reason: &'a dyn Fn(&GameServer) -> Option<Cause>,
}

impl Observed<'_> {
    /// Passes are short, so that a new spec takes effect soon. Their own writes start the next. A large set has
    /// [fewer passes](crate::debounce), and so must do more in each.
    pub(super) fn max_per_pass(&self) -> usize {
        (self.servers.len() / 64).max(64)
    }

    pub(super) fn should_move(&self, server: &GameServer) -> bool {
        (self.move_reason)(server).is_some()
    }
}
