//! What an installation holds, in numbers.

use std::collections::BTreeMap;

use kube::ResourceExt;
use regatta_api::{Fleet, GameServer};
use serde::Serialize;
use serde_json::Value;

use crate::{
    kinds::{AUTOSCALER, FLEET, Kind, RECORD, SERVER},
    output::{Tone, counted},
    session::{Session, decode, none_on},
    sheet::Sheet,
    summary,
    table::Cell,
};

/// A longer list would hide the rest of the page.
const MAX_NAMED: usize = 5;

/// A count is `None` for a user who may not list its kind.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Holdings {
    /// `None` if all are counted.
    namespace: Option<String>,
    fleets: Option<usize>,
    /// As `NAMESPACE/NAME`.
    degraded_fleets: Vec<String>,
    waiting_requests: i64,
    /// By state.
    servers: Option<BTreeMap<String, usize>>,
    autoscalers: Option<usize>,
    ended_servers: Option<usize>,
}

impl Holdings {
    /// Counts all namespaces, unless one was named or the user may not.
    pub(super) async fn read(session: &Session, named: Option<&str>) -> anyhow::Result<Self> {
        let list = async |kind: &Kind, namespace: Option<&str>| {
            anyhow::Ok(none_on(403, session.list(kind, namespace, &[]).await)?.map(|listing| listing.items))
        };
        let (namespace, fleets) = match list(&FLEET, named).await? {
            None if named.is_none() => (Some(&*session.namespace), list(&FLEET, Some(&session.namespace)).await?),
            fleets => (named, fleets),
        };
        // Agones has no records.
        let records = session.list(&RECORD, namespace, &[]).await.ok().map(|listing| listing.items);
        Self::of(namespace, [fleets, list(&SERVER, namespace).await?, list(&AUTOSCALER, namespace).await?, records])
    }

    pub(super) fn of_stored(objects: &[Value], namespace: Option<&str>) -> anyhow::Result<Self> {
        let of_kind = |kind: Kind| {
            let is_of_kind =
                |object: &&Value| object["kind"] == *kind.name && object["apiVersion"] == *kind.api_version;
            let is_within = |object: &&Value| namespace.is_none_or(|name| object["metadata"]["namespace"] == name);
            Some(objects.iter().filter(is_of_kind).filter(is_within).cloned().collect())
        };
        // Requests wait only in a daemon's memory.
        Ok(Self { waiting_requests: 0, ..Self::of(namespace, [FLEET, SERVER, AUTOSCALER, RECORD].map(of_kind))? })
    }

    fn of(
        namespace: Option<&str>,
        [fleets, servers, autoscalers, records]: [Option<Vec<Value>>; 4],
    ) -> anyhow::Result<Self> {
        let mut holdings = Self {
            namespace: namespace.map(Into::into),
            fleets: fleets.as_ref().map(Vec::len),
            servers: servers.as_ref().map(|_| BTreeMap::new()),
            autoscalers: autoscalers.as_ref().map(Vec::len),
            ended_servers: records.as_ref().map(Vec::len),
            ..Self::default()
        };
        for fleet in fleets.into_iter().flatten() {
            let fleet: Fleet = decode(fleet)?;
            holdings.waiting_requests += fleet.status.as_ref().map_or(0, |status| i64::from(status.waiting_requests));
            if summary::of_fleet(&fleet).tone == Tone::Bad {
                holdings.degraded_fleets.push(format!(
                    "{}/{}",
                    fleet.namespace().unwrap_or_default(),
                    fleet.name_any()
                ));
            }
        }
        for server in servers.into_iter().flatten() {
            let state = decode::<GameServer>(server)?.state().to_string();
            *holdings.servers.get_or_insert_default().entry(state).or_default() += 1;
        }
        Ok(holdings)
    }

    pub(super) fn add_to(&self, sheet: &mut Sheet) {
        let or_unknown = |count: Option<usize>| count.map_or("you may not list them".into(), |count| count.to_string());
        sheet.list("Counted in", self.namespace.as_ref().map(|name| format!("the namespace {name:?}")));
        sheet.field("Fleets", or_unknown(self.fleets));
        if !self.degraded_fleets.is_empty() {
            let mut names = self.degraded_fleets.clone();
            if names.len() > MAX_NAMED {
                let rest = names.split_off(MAX_NAMED - 1);
                names.push(format!("{} more", rest.len()));
            }
            sheet.toned("Degraded", Cell::toned(format!("{}; `regatta doctor` says why", names.join(", ")), Tone::Bad));
        }
        let states = Vec::from_iter(self.servers.iter().flatten().map(|(state, count)| format!("{count} {state}")));
        let total = or_unknown(self.servers.as_ref().map(|servers| servers.values().sum()));
        sheet.field("Servers", if states.is_empty() { total } else { format!("{total}: {}", states.join(", ")) });
        sheet.list("Waiting", (self.waiting_requests > 0).then(|| counted(self.waiting_requests, "request")));
        sheet.field("Autoscalers", or_unknown(self.autoscalers));
        sheet.list("Ended servers", self.ended_servers.map(|count| format!("{count} on record")));
    }
}
