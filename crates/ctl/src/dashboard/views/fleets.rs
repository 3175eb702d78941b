//! The Fleets, and what among them needs an operator.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{Fleet, FleetAutoscaler, GameServerRecord, keys};
use regatta_runtime::Key;
use serde::Serialize;

use crate::{
    builds,
    dashboard::{caches::Caches, timeline::Counts},
    get::ended::has_lost_match,
    kinds::{FLEET, NAMESPACE, RECORD},
    output::{Tone, counted},
    rollout::canary,
    session::{Session, none_on, with_query},
    summary::{self, StatusSummary},
};

/// For how long a lost match asks for attention.
const LATELY: SignedDuration = SignedDuration::from_hours(1);

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::dashboard) struct Attention {
    degraded: usize,
    /// `None` if the records are hidden.
    lost: Option<usize>,
    /// Of those, the matches of servers with no Fleet, or whose Fleet is gone.
    lost_elsewhere: usize,
    waiting: i64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::dashboard) struct FleetView {
    namespace: String,
    name: String,
    standing: StatusSummary,
    build: String,
    counts: Counts,
    lost: usize,
    /// Sentences on what is wrong, the worst first.
    concerns: Vec<(Tone, String)>,
    is_paused: bool,
    canary_revision: Option<i64>,
    undo_revision: Option<i64>,
    autoscalers: Vec<AutoscalerView>,
}

#[derive(Serialize)]
struct AutoscalerView {
    name: String,
    policy: String,
    standing: StatusSummary,
    desired: i32,
}

pub(in crate::dashboard) fn overview(caches: &Caches, now: Timestamp) -> (Attention, Vec<FleetView>) {
    let records = (!caches.hidden.has(&RECORD)).then(|| caches.records.list());
    assess(&caches.fleets.list(), &caches.autoscalers.list(), records.as_deref(), now)
}

/// The degraded Fleets come first, and then the others with a concern.
fn assess(
    fleets: &[Arc<Fleet>],
    autoscalers: &[Arc<FleetAutoscaler>],
    records: Option<&[Arc<GameServerRecord>]>,
    now: Timestamp,
) -> (Attention, Vec<FleetView>) {
    let mut losses = losses(records.unwrap_or_default(), now);
    let lost = records.map(|_| losses.values().map(Vec::len).sum());
    let view = |fleet: &Arc<Fleet>| {
        let scales_it = |autoscaler: &&Arc<FleetAutoscaler>| {
            autoscaler.metadata.namespace == fleet.metadata.namespace
                && fleet.metadata.name.as_ref() == Some(&autoscaler.spec.fleet_name)
        };
        let mut own = Vec::from_iter(autoscalers.iter().filter(scales_it).map(|found| AutoscalerView::of(found)));
        own.sort_by(|one, other| one.name.cmp(&other.name));
        FleetView::of(fleet, own, &losses.remove(&Key::of(&**fleet)).unwrap_or_default())
    };
    let mut views = Vec::from_iter(fleets.iter().map(view));
    views.sort_by_cached_key(|it| (!it.is_degraded(), it.concerns.is_empty(), it.namespace.clone(), it.name.clone()));
    let attention = Attention {
        degraded: views.iter().filter(|view| view.is_degraded()).count(),
        lost,
        lost_elsewhere: losses.values().map(Vec::len).sum(),
        waiting: views.iter().map(|view| view.counts.waiting).sum(),
    };
    (attention, views)
}

/// The matches that were lost lately, by Fleet and newest first.
fn losses(records: &[Arc<GameServerRecord>], now: Timestamp) -> BTreeMap<Key, Vec<&GameServerRecord>> {
    let ended_at = |record: &GameServerRecord| record.spec.ended_at.as_ref().map(|time| time.0);
    let is_late = |record: &GameServerRecord| ended_at(record).is_some_and(|at| now.duration_since(at) < LATELY);
    let mut lost = Vec::from_iter(records.iter().map(Arc::as_ref).filter(|it| has_lost_match(&it.spec) && is_late(it)));
    lost.sort_by_key(|record| Reverse(ended_at(record)));
    let mut by_fleet = BTreeMap::<_, Vec<_>>::new();
    for record in lost {
        let fleet = Key::of(record).sibling(record.spec.fleet.as_deref().unwrap_or_default());
        by_fleet.entry(fleet).or_default().push(record);
    }
    by_fleet
}

impl FleetView {
    fn of(fleet: &Fleet, autoscalers: Vec<AutoscalerView>, losses: &[&GameServerRecord]) -> Self {
        let (standing, counts) = (summary::of_fleet(fleet), Counts::of(fleet));
        let concerns = concerns(&standing, losses, counts.waiting, &autoscalers);
        Self {
            namespace: fleet.namespace().unwrap_or_default(),
            name: fleet.name_any(),
            standing,
            build: summary::build(&fleet.spec.template),
            counts,
            lost: losses.len(),
            concerns,
            is_paused: summary::has_option(fleet, keys::PAUSED),
            canary_revision: canary::promotable_revision(fleet),
            undo_revision: builds::undo_revision(fleet),
            autoscalers,
        }
    }

    fn is_degraded(&self) -> bool {
        self.standing.tone == Tone::Bad
    }
}

fn concerns(
    standing: &StatusSummary,
    losses: &[&GameServerRecord],
    waiting: i64,
    autoscalers: &[AutoscalerView],
) -> Vec<(Tone, String)> {
    let mut concerns = Vec::new();
    if standing.tone == Tone::Bad {
        concerns.push((Tone::Bad, standing.message.clone()));
    }
    if let Some(latest) = losses.first() {
        let matches = if losses.len() == 1 { "match was" } else { "matches were" };
        let mut text = format!("{} {matches} lost in the last hour", losses.len());
        if !standing.message.contains(&latest.spec.cause) {
            text += &format!(". The latest: {}", latest.spec.cause);
        }
        concerns.push((Tone::Bad, text));
    }
    for autoscaler in autoscalers.iter().filter(|autoscaler| autoscaler.standing.tone == Tone::Bad) {
        let AutoscalerView { name, standing, .. } = autoscaler;
        concerns.push((Tone::Bad, format!("The autoscaler {name} cannot scale: {}", standing.message)));
    }
    if waiting > 0 {
        concerns.push((Tone::Busy, format!("{} waiting for a server", counted(waiting, "request"))));
    }
    concerns
}

impl AutoscalerView {
    fn of(autoscaler: &FleetAutoscaler) -> Self {
        let status = autoscaler.status.clone().unwrap_or_default();
        let applied = Some(status.last_applied_policy).filter(|policy| !policy.is_empty());
        Self {
            name: autoscaler.name_any(),
            policy: applied.unwrap_or_else(|| format!("{:?}", autoscaler.spec.policy.kind)),
            standing: summary::of_autoscaler(autoscaler),
            desired: status.desired_replicas,
        }
    }
}

/// For a namespace with no Fleet: whether it exists, and which have some, as far as the user may know.
pub(in crate::dashboard) async fn hints(session: &Session) -> anyhow::Result<Vec<String>> {
    let mut hints = Vec::new();
    if let Some(None) = none_on(403, session.find(&NAMESPACE.object(None, &session.namespace)?).await)? {
        hints.push(format!("There is no namespace {:?}.", session.namespace));
    }
    let sample = none_on(403, session.read(&with_query(&FLEET.collection(None)?, &[("limit", "50")])).await)?;
    let fleets = sample.iter().filter_map(|page| page["items"].as_array()).flatten();
    let mut others = BTreeSet::from_iter(fleets.filter_map(|fleet| fleet["metadata"]["namespace"].as_str()));
    others.remove(session.namespace.as_str());
    if !others.is_empty() {
        let others = Vec::from_iter(others).join(", ");
        hints.push(format!("There are Fleets in {others}. Start the dashboard with -n NAMESPACE, or -A for all."));
    }
    Ok(hints)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        dashboard::directory::tests::{NOW, record},
        fixtures::{fleet, holds},
    };

    fn fleets() -> [Arc<Fleet>; 4] {
        let named = |name: &str, status: Value| {
            let metadata = json!({"namespace": "eu", "name": name, "annotations": {keys::PAUSED: "true"}});
            Arc::new(fleet("Complete", json!({"metadata": metadata, "status": status})))
        };
        [
            named("able", json!({})),
            named("arena", json!({})),
            named("busy", json!({"waitingRequests": 5})),
            named("zone", json!({"conditions": [holds("Degraded", "CrashLoop", "code 3")]})),
        ]
    }

    #[test]
    fn trouble_is_counted_and_comes_first() {
        let records = [
            record("earlier", json!({"cause": "old", "endedAt": "2029-12-31T23:30:00.000000Z"})),
            record("latest", json!({})),
            record("long-ago", json!({"endedAt": "2029-12-31T22:59:00.000000Z"})),
            record("played", json!({"reason": "Normal"})),
            record("unused", json!({"inMatch": false})),
            record("lone", json!({"fleet": null})),
        ];
        let (attention, views) = assess(&fleets(), &[], Some(&records), NOW);
        assert_eq!(attention, Attention { degraded: 1, lost: Some(3), lost_elsewhere: 1, waiting: 5 });
        let expected = [
            "zone: code 3",
            "arena: 2 matches were lost in the last hour. The latest: No Team",
            "busy: 5 requests waiting for a server",
            "able: ",
        ];
        let line = |view: &FleetView| {
            format!("{}: {}", view.name, String::from_iter(view.concerns.iter().map(|(_, text)| text.as_str())))
        };
        assert_eq!(Vec::from_iter(views.iter().map(line)), expected);
        assert!(views[0].is_paused, "a degraded Fleet can be paused too");
    }

    #[test]
    fn hidden_records_do_not_pass_for_no_losses() {
        assert_eq!(assess(&fleets(), &[], None, NOW).0.lost, None);
    }
}
