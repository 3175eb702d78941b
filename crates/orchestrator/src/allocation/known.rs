//! The newest stored version of each server that the allocator has heard of, and the ids on them.

use std::{collections::HashMap, sync::Arc};

use regatta_api::GameServer;
use regatta_runtime::{Key, version_of};

use super::receipts::{self, Receipt};

#[derive(Default)]
pub(super) struct Known {
    /// Replies to writes may bring these ahead of the cache.
    servers: HashMap<Key, Arc<GameServer>>,
    holders: HashMap<String, Key>,
}

impl Known {
    pub(super) fn get(&self, key: &Key) -> Option<&Arc<GameServer>> {
        self.servers.get(key)
    }

    /// Whether `server` is an earlier or later version of the one under its key.
    pub(super) fn has(&self, key: &Key, server: &GameServer) -> bool {
        self.get(key).is_some_and(|known| known.metadata.uid == server.metadata.uid)
    }

    /// Takes a version unless the same or a newer one is known, and says whether it did.
    pub(super) fn learn(&mut self, key: &Key, server: Arc<GameServer>) -> bool {
        let is_news = self.get(key).is_none_or(|known| version_of(&**known) < version_of(&*server));
        if is_news {
            let old = self.servers.insert(key.clone(), server.clone());
            self.reindex(key, old.as_deref(), Some(&server));
        }
        is_news
    }

    pub(super) fn forget(&mut self, key: &Key) {
        let old = self.servers.remove(key);
        self.reindex(key, old.as_deref(), None);
    }

    /// The server that took this id, and whether it did so for the same request.
    pub(super) fn holder(&self, receipt: &Receipt) -> Option<(&Arc<GameServer>, bool)> {
        let server = self.get(self.holders.get(&receipt.id)?)?;
        let stored = receipts::of(server).find(|stored| stored.id == receipt.id)?;
        Some((server, stored.request == receipt.request))
    }

    fn reindex(&mut self, key: &Key, old: Option<&GameServer>, new: Option<&GameServer>) {
        if old.map_or("", receipts::text) == new.map_or("", receipts::text) {
            return;
        }
        for receipt in old.into_iter().flat_map(receipts::of) {
            if self.holders.get(receipt.id) == Some(key) {
                self.holders.remove(receipt.id);
            }
        }
        self.holders.extend(new.into_iter().flat_map(receipts::of).map(|receipt| (receipt.id.to_owned(), key.clone())));
    }
}
