//! Every server that can be found: the live ones, those with a record, and those that were seen to go.
//!
//! A server has one entry for all its life, so it stays on the page when it ends, and keeps the labels that its
//! record lacks.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerRecord, keys, record::GameServerRecordSpec};
use regatta_runtime::{Change, Key};
use serde::Serialize;

use crate::{
    get::ended::has_lost_match,
    output::Tone,
    summary::{self, StatusSummary},
};

/// How long, and for how many, a server that left no record is remembered.
const UNRECORDED_LIFETIME: SignedDuration = SignedDuration::from_mins(15);
const MAX_UNRECORDED: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Id {
    pub(super) namespace: String,
    pub(super) name: String,
    /// A server with no Fleet may have had namesakes.
    pub(super) uid: String,
}

impl Id {
    fn of_server(server: &GameServer) -> Self {
        let (namespace, uid) = (server.namespace().unwrap_or_default(), server.uid().unwrap_or_default());
        Self { namespace, name: server.name_any(), uid }
    }

    fn of_record(record: &GameServerRecord) -> Self {
        let namespace = record.namespace().unwrap_or_default();
        Self { namespace, name: record.spec.server.clone(), uid: record.spec.server_uid.clone() }
    }
}

#[derive(Clone, Default)]
pub(super) struct Entry {
    /// As it was last seen.
    pub(super) server: Option<Arc<GameServer>>,
    pub(super) record: Option<Arc<GameServerRecord>>,
    deleted_at: Option<Timestamp>,
    /// What a search's words are looked for in, in lower case. It is kept, so that a search allocates nothing.
    pub(super) text: String,
}

impl Entry {
    /// The server, if `get servers` lists it.
    pub(super) fn live(&self) -> Option<&GameServer> {
        self.server.as_deref().filter(|_| self.deleted_at.is_none())
    }

    pub(super) fn ending(&self) -> Option<&GameServerRecordSpec> {
        self.record.as_ref().map(|record| &record.spec)
    }

    pub(super) fn ended_at(&self) -> Option<Timestamp> {
        self.ending().and_then(|ending| Some(ending.ended_at.as_ref()?.0)).or(self.deleted_at)
    }

    /// The state that the server had until it ended.
    pub(super) fn ended_from(&self) -> Option<&str> {
        self.server.as_ref()?.annotations().get(keys::ENDED_FROM).map(String::as_str)
    }

    pub(super) fn has_lost_match(&self) -> bool {
        self.ending().is_some_and(has_lost_match)
    }

    pub(super) fn labels(&self) -> Option<&BTreeMap<String, String>> {
        let of_record = || self.record.as_deref().map(ResourceExt::labels);
        self.server.as_deref().map(ResourceExt::labels).or_else(of_record)
    }

    pub(super) fn fleet(&self) -> &str {
        let of_record = || self.ending()?.fleet.as_deref();
        self.server.as_deref().map(summary::fleet_of).or_else(of_record).unwrap_or_default()
    }

    pub(super) fn node(&self) -> &str {
        let of_record = || self.ending()?.node.as_deref();
        self.server.as_deref().and_then(GameServer::node_name).or_else(of_record).unwrap_or_default()
    }

    pub(super) fn standing(&self) -> StatusSummary {
        match (self.ending(), self.live()) {
            (Some(ending), _) => {
                let tone = if ending.reason.is_fault_of_build() { Tone::Bad } else { Tone::Plain };
                StatusSummary::new(&ending.reason.to_string(), tone, &ending.cause)
            }
            (None, Some(server)) => summary::of_server(server),
            (None, None) => {
                let last = self.server.as_deref().map(summary::of_server).filter(|last| !last.message.is_empty());
                let unexplained = || StatusSummary::new("", Tone::Plain, "It has ended, and there is no record of why");
                StatusSummary { word: "Gone".into(), ..last.unwrap_or_else(unexplained) }
            }
        }
    }

    fn searchable_text(&self, id: &Id) -> String {
        let standing = self.standing();
        let endpoints = self.server.as_deref().map(endpoints).unwrap_or_default();
        let mut parts: Vec<&str> = vec![&id.namespace, &id.name, self.node(), &standing.word, &standing.message];
        parts.extend(endpoints.iter().map(String::as_str));
        parts.extend(self.labels().into_iter().flatten().map(|(_, value)| value.as_str()));
        if let Some(status) = self.server.as_ref().and_then(|server| server.status.as_ref()) {
            let connected = status.players.iter().flat_map(|players| players.ids.iter().flatten());
            parts.extend(status.lists.values().flat_map(|list| &list.values).chain(connected).map(String::as_str));
        }
        parts.join("\n").to_lowercase()
    }
}

/// One for each port.
pub(super) fn endpoints(server: &GameServer) -> Vec<String> {
    let Some(status) = &server.status else { return Vec::new() };
    status.ports.chunks(1).map(|port| summary::endpoint(&status.address, port)).collect()
}

#[derive(Default)]
pub(super) struct Directory(BTreeMap<Id, Entry>);

impl Directory {
    /// By namespace and name.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Id, &Entry)> {
        self.0.iter()
    }

    /// With no `uid`, a name means the live server, or else the last to end.
    pub(super) fn find(&self, key: &Key, uid: Option<&str>) -> Option<(&Id, &Entry)> {
        let first = Id { namespace: key.namespace()?.into(), name: key.name().into(), uid: String::new() };
        let named =
            self.0.range(&first..).take_while(|(id, _)| id.namespace == first.namespace && id.name == first.name);
        let meant = named.filter(|(id, _)| uid.is_none_or(|uid| id.uid == uid));
        meant.max_by_key(|(_, entry)| (entry.live().is_some(), entry.ended_at()))
    }

    pub(super) fn follow_server(&mut self, change: &Change<GameServer>, now: Timestamp) {
        // After a gap in the watch, a namesake comes as an update.
        let gone = change.before().filter(|old| change.after().is_none_or(|new| new.metadata.uid != old.metadata.uid));
        for (server, deleted_at) in [(gone, Some(now)), (change.after(), None)] {
            let Some(server) = server else { continue };
            self.edit(Id::of_server(server), |entry| {
                (entry.server, entry.deleted_at) = (Some(server.clone()), deleted_at)
            });
        }
    }

    pub(super) fn follow_record(&mut self, change: &Change<GameServerRecord>) {
        if let Some(record) = change.after().or(change.before()) {
            self.edit(Id::of_record(record), |entry| entry.record = change.after().cloned());
        }
    }

    /// New caches do not tell what went while there were none.
    pub(super) fn keep_only(&mut self, servers: &[Arc<GameServer>], records: &[Arc<GameServerRecord>], now: Timestamp) {
        let live = BTreeSet::from_iter(servers.iter().map(|server| Id::of_server(server)));
        let recorded = BTreeSet::from_iter(records.iter().map(|record| Id::of_record(record)));
        for (id, entry) in &mut self.0 {
            let is_deleted = entry.live().is_some() && !live.contains(id);
            let has_expired = entry.record.take_if(|_| !recorded.contains(id)).is_some();
            if is_deleted {
                entry.deleted_at = Some(now);
            }
            if is_deleted || has_expired {
                entry.text = entry.searchable_text(id);
            }
        }
        self.prune(now);
    }

    pub(super) fn prune(&mut self, now: Timestamp) {
        let unrecorded = self.0.iter().filter(|(_, entry)| entry.live().is_none() && entry.record.is_none());
        let mut unrecorded = Vec::from_iter(unrecorded.map(|(id, entry)| (entry.deleted_at, id.clone())));
        unrecorded.sort_by_key(|(deleted_at, _)| Reverse(*deleted_at));
        for (place, (deleted_at, id)) in unrecorded.into_iter().enumerate() {
            if place >= MAX_UNRECORDED || deleted_at.is_none_or(|at| now.duration_since(at) > UNRECORDED_LIFETIME) {
                self.0.remove(&id);
            }
        }
    }

    fn edit(&mut self, id: Id, edit: impl FnOnce(&mut Entry)) {
        let entry = self.0.entry(id.clone()).or_default();
        edit(entry);
        entry.text = entry.searchable_text(&id);
        if entry.server.is_none() && entry.record.is_none() {
            self.0.remove(&id);
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::merged;

    pub(crate) const NOW: Timestamp = Timestamp::constant(1_893_456_000, 0);

    pub(crate) fn server(name: &str, changes: Value) -> Arc<GameServer> {
        let metadata = json!({"namespace": "eu", "name": name, "uid": name, "labels": {keys::FLEET: "arena"}});
        Arc::new(merged(json!({"metadata": metadata, "spec": {"template": {}}, "status": {"state": "Ready"}}), changes))
    }

    /// Of a match that was lost just now.
    pub(crate) fn record(name: &str, changes: Value) -> Arc<GameServerRecord> {
        let spec = json!({
            "server": name, "serverUid": name, "fleet": "arena", "reason": "ExitCode", "inMatch": true,
            "cause": "No Team", "endedAt": "2030-01-01T00:00:00.000000Z",
        });
        Arc::new(merged(json!({"metadata": {"namespace": "eu"}, "spec": spec}), json!({"spec": changes})))
    }

    fn words(directory: &Directory) -> Vec<String> {
        directory.entries().map(|(id, entry)| format!("{} {}", id.uid, entry.standing().word)).collect()
    }

    #[test]
    fn a_server_that_ends_keeps_its_entry_and_its_labels() {
        let mut directory = Directory::default();
        let one = server("one", json!({"metadata": {"labels": {"match": "M42"}}}));
        directory.follow_server(&Change::Created(one.clone()), NOW);
        directory.follow_server(&Change::Deleted(one), NOW);
        assert_eq!(words(&directory), ["one Gone"]);

        directory.follow_record(&Change::Created(record("one", json!({}))));
        directory.prune(NOW + SignedDuration::from_hours(24));
        let (_, entry) = directory.find(&Key::new("eu", "one"), None).unwrap();
        assert_eq!(entry.standing(), StatusSummary::new("ExitCode", Tone::Bad, "No Team"));
        assert!(entry.text.contains("m42") && entry.text.contains("no team"), "{}", entry.text);
    }

    #[test]
    fn a_name_means_the_live_server_and_a_uid_any_namesake() {
        let mut directory = Directory::default();
        let [old, new] = ["old", "new"].map(|uid| server("one", json!({"metadata": {"uid": uid}})));
        directory.follow_server(&Change::Updated { old, new }, NOW);
        assert_eq!(words(&directory), ["new Ready", "old Gone"]);

        let found = |name, uid| directory.find(&Key::new("eu", name), uid).map(|(id, _)| id.uid.as_str());
        assert_eq!(
            [found("one", None), found("one", Some("old")), found("on", None)],
            [Some("new"), Some("old"), None]
        );
    }

    #[test]
    fn what_went_during_an_outage_is_gone_after_it() {
        let mut directory = Directory::default();
        let servers = ["stays", "went"].map(|name| server(name, json!({})));
        servers.iter().for_each(|server| directory.follow_server(&Change::Created(server.clone()), NOW));
        directory.follow_record(&Change::Created(record("expired", json!({}))));
        directory.keep_only(&servers[..1], &[], NOW);
        assert_eq!(words(&directory), ["stays Ready", "went Gone"]);
    }

    #[test]
    fn servers_with_no_record_are_forgotten_by_number_and_by_age() {
        let mut directory = Directory::default();
        for number in 0..=MAX_UNRECORDED {
            let at = NOW + SignedDuration::from_millis(number as i64);
            directory.follow_server(&Change::Deleted(server(&number.to_string(), json!({}))), at);
        }
        directory.prune(NOW);
        assert_eq!(directory.entries().count(), MAX_UNRECORDED);
        assert!(directory.find(&Key::new("eu", "0"), None).is_none());

        directory.prune(NOW + UNRECORDED_LIFETIME + SignedDuration::from_mins(1));
        assert_eq!(directory.entries().count(), 0);
    }
}
