//! A Fleet's builds: what each one is, and how it has done.

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet, GameServerTemplate, keys};
use serde::Deserialize;

use super::changes::{self, Change};
use crate::{
    builds,
    kinds::{REVISION, SET},
    output::{emit, say},
    session::Session,
    summary,
    table::{Cell, Table, age, cell},
};

pub(crate) struct Revision {
    pub(crate) number: i64,
    pub(crate) template: GameServerTemplate,
    pub(crate) is_current: bool,
    pub(crate) stored: ControllerRevision,
}

/// Oldest first.
pub(crate) async fn read(session: &Session, fleet: &Fleet) -> anyhow::Result<Vec<Revision>> {
    let stored: Vec<ControllerRevision> = session.of_fleet(&REVISION, &fleet.name_any()).await?;
    // Those of a deleted namesake may not have been collected yet.
    let revisions = stored.into_iter().filter(|stored| summary::is_owned_by(stored, fleet)).filter_map(|stored| {
        let template = GameServerTemplate::deserialize(&stored.data.0["spec"]["template"]).ok()?;
        let is_current = template.is_equivalent(&fleet.spec.template);
        Some(Revision { number: stored.revision?, template, is_current, stored })
    });
    let mut revisions = Vec::from_iter(revisions);
    revisions.sort_by_key(|revision| revision.number);
    Ok(revisions)
}

pub(super) fn find<'a>(fleet: &Fleet, history: &'a [Revision], number: i64) -> anyhow::Result<&'a Revision> {
    let name = fleet.name_any();
    let found = history.iter().find(|revision| revision.number == number);
    found.with_context(|| {
        format!("Fleet {name:?} has no revision {number}; `regatta rollout history {name}` lists them")
    })
}

/// Prints a table of all builds, or all that is known of one.
pub(super) async fn print(session: &Session, name: &str, only: Option<i64>) -> anyhow::Result<()> {
    let fleet = session.fleet(name).await?;
    let history = History { revisions: read(session, &fleet).await?, sets: session.of_fleet(&SET, name).await?, fleet };
    match only {
        None => emit(Table::default().render(&history.rows())),
        Some(number) => history.print_one(find(&history.fleet, &history.revisions, number)?),
    }
    Ok(())
}

struct History {
    fleet: Fleet,
    revisions: Vec<Revision>,
    sets: Vec<GameServerSet>,
}

const COLUMNS: [&str; 9] =
    ["REVISION", "STATE", "SERVERS", "PLAYED", "LOST", "AGE", "BUILD", "CHANGES", "CHANGE-CAUSE"];

impl History {
    fn rows(&self) -> Vec<Vec<Cell>> {
        let rows = self.revisions.iter().map(|revision| self.row(revision));
        [COLUMNS.map(cell)].into_iter().chain(rows).map(Vec::from).collect()
    }

    fn row(&self, revision: &Revision) -> [Cell; COLUMNS.len()] {
        let (states, tone) = builds::states(&self.fleet, revision.number, revision.is_current);
        let sets = self.sets.iter().filter(|set| set.spec.template.is_equivalent(&revision.template));
        let total = builds::find(&self.fleet, revision.number).map(|build| build.total).unwrap_or_default();
        [
            cell(revision.number),
            Cell::toned(states.join(","), tone),
            cell(sets.filter_map(|set| Some(set.status.as_ref()?.replicas)).sum::<i32>()),
            cell(total.played),
            cell(total.lost),
            cell(age(&revision.stored.metadata, Timestamp::now())),
            cell(summary::build(&revision.template)),
            cell(self.changes(revision).map(|(_, changes)| changes::summarize(&changes)).unwrap_or_default()),
            cell(revision.stored.annotations().get(keys::CHANGE_CAUSE).map_or("", String::as_str)),
        ]
    }

    fn print_one(&self, revision: &Revision) {
        let mut lines: Vec<_> = COLUMNS.into_iter().zip(self.row(revision)).collect();
        let failure = builds::find(&self.fleet, revision.number).and_then(|build| build.failure.as_ref());
        lines.extend(failure.map(|failure| ("FAILURE", cell(&failure.message))));
        let lines: Vec<_> = lines.into_iter().map(|(title, value)| vec![cell(title), value]).collect();
        emit(Table::default().render(&lines));

        let Some((before, changes)) = self.changes(revision) else { return };
        emit("\n");
        say(format_args!("Changes from revision {before}:"));
        changes.iter().for_each(|change| say(format_args!("  {change}")));
        if changes.is_empty() {
            say("  None but the order of a list");
        }
    }

    /// The number of the revision before, and what differs from that.
    fn changes(&self, revision: &Revision) -> Option<(i64, Vec<Change>)> {
        let before = self.revisions.iter().rfind(|other| other.number < revision.number)?;
        Some((before.number, changes::between(&before.template, &revision.template)))
    }
}
