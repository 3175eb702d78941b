//! The newest stored version of each server that the allocator has heard of, and the ids and seats on them.

use std::{collections::BTreeSet, sync::Arc};

use regatta_api::GameServer;
use regatta_determinism::HashMap;
use regatta_runtime::{Key, version_of};
use tokio::time::Instant;

use super::{
    difference::difference,
    idempotency::{self, IdempotencyKey},
    party::seated_in,
};

#[derive(Default)]
pub(super) struct ServerCache {
    /// Replies to writes may bring these ahead of the cache.
    servers: HashMap<Key, Arc<GameServer>>,
    /// When each server last came in such a reply.
    replied_at: HashMap<Key, Instant>,
    /// A server for each entry of an id. They are the same, unless a former leader's write landed late.
    holders: HashMap<String, Vec<Key>>,
    /// Each player with a room in which that player has a seat.
    seats: BTreeSet<(String, Key)>,
}

impl ServerCache {
    pub(super) fn get(&self, key: &Key) -> Option<&Arc<GameServer>> {
        self.servers.get(key)
    }

    /// Whether `server` is an earlier or later version of the one under its key.
    pub(super) fn has(&self, key: &Key, server: &GameServer) -> bool {
        self.get(key).is_some_and(|known| known.metadata.uid == server.metadata.uid)
    }

    /// Takes a version unless the same or a newer one is known, and says whether it did.
    pub(super) fn insert_if_newer(&mut self, key: &Key, server: Arc<GameServer>) -> bool {
        let is_new = self.get(key).is_none_or(|known| version_of(&**known) < version_of(&*server));
        if is_new {
            self.replace(key, server);
        }
        is_new
    }

    /// Takes the reply to a write on `seen`. It is later than that even with a lower version, as after a restore.
    pub(super) fn insert_written(&mut self, key: &Key, seen: &GameServer, server: Arc<GameServer>, now: Instant) {
        self.replied_at.insert(key.clone(), now);
        if self.is_at_version_of(key, seen) {
            self.replace(key, server);
        } else {
            self.insert_if_newer(key, server);
        }
    }

    /// Takes a listed version, higher or lower, and says whether it is another than was known.
    ///
    /// A reply that came after the list was asked for may be the later one, and holds ids that must not be lost.
    pub(super) fn insert_listed(&mut self, key: &Key, server: &Arc<GameServer>, as_of: Instant) -> bool {
        let is_outdated = self.replied_at.get(key).is_some_and(|replied_at| *replied_at >= as_of);
        let is_new = !is_outdated && !self.is_at_version_of(key, server);
        if is_new {
            self.replace(key, server.clone());
        }
        is_new
    }

    fn is_at_version_of(&self, key: &Key, server: &GameServer) -> bool {
        self.get(key).is_some_and(|known| known.metadata.resource_version == server.metadata.resource_version)
    }

    fn replace(&mut self, key: &Key, server: Arc<GameServer>) {
        let old = self.servers.insert(key.clone(), server.clone());
        self.reindex(key, old.as_deref(), Some(&server));
    }

    pub(super) fn forget(&mut self, key: &Key) {
        self.replied_at.remove(key);
        let old = self.servers.remove(key);
        self.reindex(key, old.as_deref(), None);
    }

    /// The server that took this id, and whether it did so for the same request.
    ///
    /// Of two, it is the one that was asked for last: nobody was told of the other.
    pub(super) fn holder(&self, idempotency_key: &IdempotencyKey) -> Option<(&Arc<GameServer>, bool)> {
        let claims = self.holders.get(&idempotency_key.id)?.iter().filter_map(|key| {
            let server = self.get(key)?;
            let (second, stored) = idempotency::entries(server).find(|(_, stored)| stored.id == idempotency_key.id)?;
            Some(((second, key), (server, stored.request == idempotency_key.request)))
        });
        claims.max_by_key(|(order, _)| *order).map(|(_, holder)| holder)
    }

    pub(super) fn rooms_of<'a>(&'a self, namespace: &str, player: &str) -> impl Iterator<Item = &'a Key> {
        let seats = self.seats.range((player.to_owned(), Key::new(namespace, ""))..);
        seats
            .take_while(move |(other, room)| other == player && room.namespace() == Some(namespace))
            .map(|(_, room)| room)
    }

    fn reindex(&mut self, key: &Key, old: Option<&GameServer>, new: Option<&GameServer>) {
        self.reindex_ids(key, old, new);
        self.reindex_seats(key, old.map_or(&[], seated_in), new.map_or(&[], seated_in));
    }

    fn reindex_seats(&mut self, key: &Key, old: &[String], new: &[String]) {
        let (left, joined) = difference(old, new);
        for player in left {
            self.seats.remove(&(player.clone(), key.clone()));
        }
        self.seats.extend(joined.map(|player| (player.clone(), key.clone())));
    }

    fn reindex_ids(&mut self, key: &Key, old: Option<&GameServer>, new: Option<&GameServer>) {
        let [old, new] = [old, new].map(|server| server.map_or("", idempotency::text));
        if old == new {
            return;
        }
        let (forgotten, added) = difference(old.split(' '), new.split(' '));
        for (_, IdempotencyKey { id, .. }) in forgotten.into_iter().filter_map(idempotency::parse) {
            let Some(holders) = self.holders.get_mut(id) else { continue };
            if let Some(place) = holders.iter().position(|holder| holder == key) {
                holders.swap_remove(place);
            }
            if holders.is_empty() {
                self.holders.remove(id);
            }
        }
        for (_, IdempotencyKey { id, .. }) in added.filter_map(idempotency::parse) {
            self.holders.entry(id.to_owned()).or_insert_with(|| Vec::with_capacity(1)).push(key.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use regatta_api::{GameServerState::Allocated, keys};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{changed, server_on};

    #[test]
    fn an_id_that_is_stored_twice_is_held_until_both_entries_have_gone() {
        let (mut cache, key) = (ServerCache::default(), Key::new("ns", "a"));
        let is_held = ["1:x:r 2:y:r 3:x:r", "2:y:r 3:x:r", "2:y:r"].map(|receipts| {
            let metadata = json!({"metadata": {"annotations": {keys::RECEIPTS: receipts}}});
            cache.replace(&key, changed(&server_on("n", "a", Allocated), metadata));
            cache.holders.contains_key("x")
        });
        assert_eq!(is_held, [true, true, false]);
    }
}
