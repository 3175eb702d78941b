//! A Fleet's earlier templates, and the way back to one.

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet, GameServerTemplate, keys};
use serde::Deserialize;
use serde_json::json;

use crate::{
    kinds::{FLEET, REVISION, SET},
    output::emit,
    session::Session,
    summary,
    table::{Table, age, cell},
};

struct Revision {
    number: i64,
    template: GameServerTemplate,
    is_current: bool,
    stored: ControllerRevision,
}

/// Oldest first.
async fn read(session: &Session, fleet: &Fleet) -> anyhow::Result<Vec<Revision>> {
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

pub(super) async fn print(session: &Session, name: &str) -> anyhow::Result<()> {
    let fleet = session.fleet(name).await?;
    let sets: Vec<GameServerSet> = session.of_fleet(&SET, name).await?;
    let mut rows = vec![["REVISION", "CURRENT", "SERVERS", "AGE", "BUILD", "CHANGE-CAUSE"].map(cell).to_vec()];
    rows.extend(read(session, &fleet).await?.iter().map(|revision| {
        let own = sets.iter().filter(|set| set.spec.template.is_equivalent(&revision.template));
        vec![
            cell(revision.number),
            cell(if revision.is_current { "yes" } else { "" }),
            cell(own.filter_map(|set| Some(set.status.as_ref()?.replicas)).sum::<i32>()),
            cell(age(&revision.stored.metadata, Timestamp::now())),
            cell(summary::build(&revision.template)),
            cell(revision.stored.annotations().get("kubernetes.io/change-cause").map_or("", String::as_str)),
        ]
    }));
    emit(Table::default().render(&rows));
    Ok(())
}

/// The annotation names a revision by number, so that a retry cannot undo the undo.
pub(crate) async fn undo(session: &Session, name: &str, to: Option<i64>) -> anyhow::Result<String> {
    let history = read(session, &session.fleet(name).await?).await?;
    let target = match to {
        None => history.iter().rfind(|revision| !revision.is_current),
        Some(number) => history.iter().find(|revision| revision.number == number),
    };
    let target = target.with_context(|| match to {
        None => format!("Fleet {name:?} has no earlier build to go back to"),
        Some(number) => format!("Fleet {name:?} has no revision {number}; `regatta rollout history {name}` lists them"),
    })?;
    let patch = json!({"metadata": {"annotations": {keys::UNDO: target.number.to_string()}}});
    session.merge(&session.path(&FLEET, name)?, &patch).await?;
    Ok(format!("{} goes back to revision {}: {}", FLEET.tag(name), target.number, summary::build(&target.template)))
}
