//! One conditional write, which serves several requests, and how to tell whether it landed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{GameServer, keys};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{idempotency, request::AllocationRequest, response::AllocationResponse};
use crate::options::AllocationOptions;

/// A write's id outlasts the writes of this many other processes, less one.
const MAX_WRITE_IDS: usize = 4;

#[derive(Debug)]
pub(crate) struct Write {
    /// The version on which the write and its fence are conditional.
    pub(crate) seen: Arc<GameServer>,
    allocated: GameServer,
    fence_id: WriteId,
    /// It stores an id or a named seat.
    pub(super) needs_leader: bool,
    /// The actions that could not be applied.
    pub(super) skipped: BTreeSet<String>,
}

impl Write {
    /// The merge patch from `seen`. It has only the entries that change, since a server may have long lists.
    pub(super) fn patch(&self) -> Value {
        let (seen, allocated) = (&*self.seen, &self.allocated);
        let mut patch = Value::Null;
        let mut put = |part: &str, field: &str, changes: Option<Value>| {
            changes.into_iter().for_each(|changes| patch[part][field] = changes);
        };
        put("metadata", "labels", changes(seen.labels(), allocated.labels()));
        put("metadata", "annotations", changes(seen.annotations(), allocated.annotations()));
        if let Some((old, new)) = seen.status.as_ref().zip(allocated.status.as_ref()) {
            put("status", "state", (old.state != new.state).then(|| json!(new.state)));
            put("status", "counters", changes(&old.counters, &new.counters));
            put("status", "lists", changes(&old.lists, &new.lists));
        }
        patch
    }

    /// Changes little but the version. Once that is stored, the write itself never can be.
    pub(super) fn fence(&self, server: &mut GameServer) {
        self.fence_id.put_on(server);
    }
}

/// A merge patch for a map, unless it is the same.
fn changes<V: PartialEq + Serialize>(old: &BTreeMap<String, V>, new: &BTreeMap<String, V>) -> Option<Value> {
    let removed = old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(*value));
    let changes: Map<_, _> = removed.chain(changed.map(|(key, value)| (key.clone(), json!(value)))).collect();
    (!changes.is_empty()).then_some(Value::Object(changes))
}

/// What became of a write.
#[derive(Debug)]
pub(crate) enum WriteResult {
    /// The reply to the write.
    Written(Arc<GameServer>),
    /// The server at a later version than was seen, so the write has either landed or never will.
    Settled {
        server: Arc<GameServer>,
        /// The write's own error, unless that was a conflict.
        error: Option<String>,
    },
    Gone,
    /// It has not landed, and would be refused again.
    Refused(String),
}

impl WriteResult {
    pub(super) fn server(&self) -> Option<&Arc<GameServer>> {
        match self {
            Self::Written(server) | Self::Settled { server, .. } => Some(server),
            Self::Gone | Self::Refused(_) => None,
        }
    }
}

/// Names one write among those of all allocators.
#[derive(Clone, Copy, Debug)]
pub(super) struct WriteId {
    pub(super) process: u64,
    pub(super) sequence: u64,
}

impl WriteId {
    pub(super) fn is_on(self, server: &GameServer) -> bool {
        let text = self.text();
        write_ids(server).any(|id| id == text)
    }

    fn text(self) -> String {
        format!("{:x}:{}", self.process, self.sequence)
    }

    /// It takes the place of its process's last.
    fn put_on(self, server: &mut GameServer) {
        let text = self.text();
        let own = format!("{:x}:", self.process);
        let others = write_ids(server).filter(|id| !id.starts_with(&own));
        let all = [text.as_str()].into_iter().chain(others).take(MAX_WRITE_IDS).collect::<Vec<_>>().join(" ");
        server.annotations_mut().insert(keys::LAST_ALLOCATOR_WRITES.into(), all);
    }
}

fn write_ids(server: &GameServer) -> impl Iterator<Item = &str> {
    server.annotations().get(keys::LAST_ALLOCATOR_WRITES).into_iter().flat_map(|write_ids| write_ids.split(' '))
}

/// How many of the first requests can share a write.
///
/// Two that give one key different values cannot, or the game would never see the first.
pub(super) fn mergeable<'a>(requests: impl Iterator<Item = &'a AllocationRequest>) -> usize {
    let mut labels = BTreeMap::new();
    let mut annotations = BTreeMap::new();
    let agrees = |so_far: &mut BTreeMap<&'a str, &'a str>, new: &'a BTreeMap<String, String>| {
        let mut own = new.iter().filter(|(key, _)| !AllocationOptions::KEYS.contains(&key.as_str()));
        own.all(|(key, value)| *so_far.entry(key).or_insert(value) == value)
    };
    let metadata = requests.map(|request| &request.spec().metadata);
    metadata.take_while(|new| agrees(&mut labels, &new.labels) && agrees(&mut annotations, &new.annotations)).count()
}

/// The write that serves `requests` in order, and what each then gets. It uses the number after `id`'s too.
pub(super) fn build(
    seen: Arc<GameServer>,
    requests: &[&AllocationRequest],
    id: WriteId,
    now: Timestamp,
    may_forget: bool,
) -> (Write, Vec<AllocationResponse>) {
    let mut server = GameServer::clone(&seen);
    server.annotations_mut().insert(keys::LAST_ALLOCATED.into(), now.to_string());
    let responses: Vec<_> = requests.iter().map(|request| apply(request, &mut server, now)).collect();

    let new_keys: Vec<_> = requests.iter().filter_map(|request| request.idempotency_key.as_ref()).collect();
    match idempotency::extended(&seen, &new_keys, now, may_forget) {
        Some(all_keys) => server.annotations_mut().insert(keys::RECEIPTS.into(), all_keys),
        None => server.annotations_mut().remove(keys::RECEIPTS),
    };
    id.put_on(&mut server);

    let fence_id = WriteId { sequence: id.sequence + 1, ..id };
    let skipped = responses.iter().flat_map(|response| response.warnings.clone()).collect();
    let needs_leader = !new_keys.is_empty() || responses.iter().any(AllocationResponse::has_tickets);
    (Write { seen, allocated: server, fence_id, needs_leader, skipped }, responses)
}

/// Applies a request to the server, and gives what its caller is told: the server as if it had been written alone.
fn apply(request: &AllocationRequest, server: &mut GameServer, now: Timestamp) -> AllocationResponse {
    let skipped = request.apply_to(server, now);
    let tickets = request.party_on(server).map(|party| party.tickets_in(server));
    AllocationResponse::with_server(server, skipped).with_tickets(tickets)
}

#[cfg(test)]
mod tests {
    use regatta_api::GameServerState::Ready;

    use super::*;
    use crate::fixtures::{at, changed, request, server_on};

    impl Write {
        /// Does what the API does with the patch.
        pub(crate) fn allocate(&self, server: &mut GameServer) {
            *server = Arc::unwrap_or_clone(changed(server, self.patch()));
        }
    }

    #[test]
    fn the_patch_makes_the_allocated_server_and_has_nothing_that_stays() {
        let metadata = json!({"labels": {"stays": ""}, "annotations": {"stays": "", keys::RECEIPTS: "1:old:id"}});
        let status = json!({"counters": {"stays": {}, "a": {}}, "lists": {"stays": {}, "b": {"values": ["ann"]}}});
        let seen = changed(&server_on("n", "a", Ready), json!({"metadata": metadata, "status": status}));
        let request = request(json!({
            "metadata": {"labels": {"map": "dust"}},
            "counters": {"a": {"action": "Increment", "amount": 1}},
            "lists": {"b": {"addValues": ["bob"], "deleteValues": ["ann"]}},
        }));

        let (write, _) = build(seen.clone(), &[&request], WriteId { process: 1, sequence: 0 }, at(0), true);

        assert_eq!(*changed(&seen, write.patch()), write.allocated);
        assert!(!write.patch().to_string().contains("stays"));
    }
}
