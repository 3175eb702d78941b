//! A Fleet's sheet.

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{
    Fleet, FleetAutoscaler, GameServerRecord,
    fleet::{FleetStatus, StrategyType},
};

use super::parts;
use crate::{
    output::{Tone, counted},
    platform::Platform,
    sheet::Sheet,
    summary,
    table::{Cell, cell, since, with_header},
};

const MAX_ENDED: usize = 5;

pub(super) struct Facts {
    pub(super) autoscalers: Vec<FleetAutoscaler>,
    /// The table of `rollout history`.
    pub(super) builds: Vec<Vec<Cell>>,
    pub(super) records: Vec<GameServerRecord>,
}

pub(super) fn sheet(fleet: &Fleet, facts: Facts, platform: Platform, now: Timestamp) -> Sheet {
    let status = fleet.status.clone().unwrap_or_default();
    let mut sheet = parts::begin("Fleet", &fleet.metadata, &summary::of_fleet(fleet), platform);
    sheet.field("Servers", servers(fleet, &status));
    sheet.list("Waiting", (status.waiting_requests > 0).then(|| counted(status.waiting_requests, "request")));
    sheet.field("Allocations", status.allocations);
    sheet.field("Build", summary::build(&fleet.spec.template));
    sheet.field("Strategy", strategy(fleet));
    sheet.list(
        "Scheduling",
        fleet.spec.scheduling.filter(|_| platform == Platform::Cluster).map(|it| format!("{it:?}")),
    );
    let describe = |it: &FleetAutoscaler| {
        format!("{} ({:?}): {}", it.name_any(), it.spec.policy.kind, parts::sentence(&summary::of_autoscaler(it)))
    };
    sheet.list("Autoscaler", facts.autoscalers.iter().map(describe));
    sheet.field("Created", parts::moment(parts::created(&fleet.metadata), now));
    parts::add_labels(&mut sheet, &fleet.metadata);

    let totals = status.counters.iter().chain(&status.lists).map(|(name, it)| (name.as_str(), it.count, it.capacity));
    let players = status.players.iter().filter(|it| it.capacity > 0).map(|it| ("players", it.count, it.capacity));
    let rows = players.chain(totals).map(|(name, count, capacity)| vec![cell(name), cell(count), cell(capacity)]);
    sheet.section("Counters and lists", &with_header(&["NAME", "COUNT", "CAPACITY"], rows));
    parts::add_conditions(&mut sheet, &status.conditions, platform, now);
    sheet.section("Builds", &facts.builds);
    add_failures(&mut sheet, fleet, facts.records, now);
    sheet
}

fn servers(fleet: &Fleet, status: &FleetStatus) -> String {
    let (ready, allocated, reserved) = (status.ready_replicas, status.allocated_replicas, status.reserved_replicas);
    let rarer = [(reserved, "Reserved"), (status.replicas - ready - allocated - reserved, "not Ready")];
    let rarer = rarer.into_iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!(", {count} {word}"));
    let wanted = fleet.spec.replicas.unwrap_or(0);
    format!("{wanted} wanted; {ready} Ready, {allocated} Allocated{}", String::from_iter(rarer))
}

fn strategy(fleet: &Fleet) -> String {
    let strategy = fleet.spec.strategy.clone().unwrap_or_default();
    let steps = strategy.rolling_update.unwrap_or_default();
    match strategy.kind.unwrap_or_default() {
        StrategyType::Recreate => "Recreate".into(),
        StrategyType::RollingUpdate => {
            let [surge, unavailable] = [&steps.surge(), &steps.unavailable()].map(summary::amount);
            format!("RollingUpdate, maxSurge {surge}, maxUnavailable {unavailable}")
        }
    }
}

fn add_failures(sheet: &mut Sheet, fleet: &Fleet, records: Vec<GameServerRecord>, now: Timestamp) {
    let mut failed = Vec::from_iter(records.into_iter().map(|record| record.spec));
    // A record outlives its Fleet, so it may be that of a deleted namesake.
    failed.retain(|it| it.created_at >= fleet.metadata.creation_timestamp);
    failed.retain(|it| it.reason.is_fault_of_build() || (it.in_match && !it.reason.is_normal()));
    failed.sort_by(|one, other| one.ended_at.cmp(&other.ended_at));
    let rows = failed[failed.len().saturating_sub(MAX_ENDED)..].iter().map(|it| {
        vec![
            cell(&it.server),
            cell(it.revision.map(|number| number.to_string()).unwrap_or_default()),
            Cell::toned(if it.in_match { "lost" } else { "" }, Tone::Bad),
            cell(it.ended_at.as_ref().map(|time| since(time.0, now)).unwrap_or_default()),
            cell(&it.cause),
        ]
    });
    let heading = match failed.len() {
        ..=MAX_ENDED => "Servers that failed".into(),
        all => format!("The last {MAX_ENDED} of {all} servers that failed (`regatta get servers --ended` has all)"),
    };
    sheet.section(&heading, &with_header(&["NAME", "REVISION", "MATCH", "ENDED", "CAUSE"], rows));
}
