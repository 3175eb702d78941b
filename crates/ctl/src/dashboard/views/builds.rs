//! A Fleet's builds, as `rollout history` knows them.

use std::sync::Arc;

use kube::ResourceExt;
use regatta_api::{Fleet, GameServerSet, keys};
use serde_json::{Value, json};

use crate::{
    builds,
    rollout::{
        changes,
        history::{self, Revision},
    },
    session::{ApiError, Session},
    summary,
};

pub(in crate::dashboard) async fn read(
    session: &Session,
    fleet: &Fleet,
    sets: &[Arc<GameServerSet>],
) -> anyhow::Result<Value> {
    let sets = Vec::from_iter(sets.iter().map(Arc::as_ref).filter(|set| summary::is_owned_by(*set, fleet)));
    let (revisions, note) = match history::read(session, fleet).await {
        Ok(revisions) => (revisions, None),
        Err(error) if ApiError::code(&error) == Some(403) => {
            (revisions_of(&sets, fleet), Some(format!("Only builds with servers are shown: {error}")))
        }
        Err(error) => return Err(error),
    };
    Ok(json!({"builds": rows(fleet, &revisions, &sets), "fallback": fallback(fleet), "note": note}))
}

fn revisions_of(sets: &[&GameServerSet], fleet: &Fleet) -> Vec<Revision> {
    let revision = |set: &&GameServerSet| {
        let (template, is_current) = (set.spec.template.clone(), summary::is_current(set, fleet));
        Some(Revision { number: summary::revision(set)?, template, is_current, stored: Default::default() })
    };
    let mut revisions = Vec::from_iter(sets.iter().filter_map(revision));
    revisions.sort_by_key(|revision| revision.number);
    revisions
}

/// Newest first.
fn rows(fleet: &Fleet, revisions: &[Revision], sets: &[&GameServerSet]) -> Vec<Value> {
    let row = |(place, revision): (usize, &Revision)| {
        let build = builds::find(fleet, revision.number);
        let total = build.map(|build| build.total).unwrap_or_default();
        let own = sets.iter().filter(|set| set.spec.template.is_equivalent(&revision.template));
        let statuses = Vec::from_iter(own.filter_map(|set| set.status.as_ref()));
        let changes = revisions[..place].last().map(|before| changes::between(&before.template, &revision.template));
        json!({
            "revision": revision.number,
            "states": builds::states(fleet, revision.number, revision.is_current).0,
            "share": builds::canary(fleet).filter(|canary| canary.revision == revision.number).map(|canary| canary.share),
            "runs": summary::build(&revision.template),
            "changes": changes.as_deref().map(changes::summarize).unwrap_or_default(),
            "changeCause": revision.stored.annotations().get(keys::CHANGE_CAUSE),
            "createdAt": revision.stored.creation_timestamp().map(|time| time.0.as_second()),
            "ready": statuses.iter().map(|status| status.ready_replicas).sum::<i32>(),
            "allocated": statuses.iter().map(|status| status.allocated_replicas).sum::<i32>(),
            "played": total.played,
            "lost": total.lost,
            "failure": build.and_then(|build| Some(&build.failure.as_ref()?.message)),
        })
    };
    revisions.iter().enumerate().rev().map(row).collect()
}

fn fallback(fleet: &Fleet) -> Option<String> {
    let fallback = fleet.status.as_ref()?.fallback?;
    let failure = builds::find(fleet, fallback.failed_revision).and_then(|build| build.failure.as_ref());
    let why = failure.map(|failure| format!(": {}", failure.message)).unwrap_or_default();
    Some(format!("Revision {} serves in place of revision {}{why}", fallback.revision, fallback.failed_revision))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{failed_build, fleet, set};

    #[test]
    fn a_build_shows_its_matches_its_changes_and_why_another_serves() {
        let good = json!({"revision": 1, "total": {"played": 40, "lost": 3}});
        let status = json!({
            "builds": [good, failed_build(2, "CrashLoop", "code 3")],
            "servingRevision": 1, "fallback": {"revision": 1, "failedRevision": 2},
        });
        let fleet = fleet("FallenBack", json!({"status": status}));
        let sets = [("new", "2", 0), ("old", "1", 3)].map(|(image, revision, ready)| {
            let mut set = set(image, json!({"readyReplicas": ready}));
            set.annotations_mut().insert(keys::REVISION.into(), revision.into());
            set
        });
        let sets = Vec::from_iter(&sets);
        let fields = ["revision", "states", "changes", "ready", "played", "lost", "failure"];
        let rows = rows(&fleet, &revisions_of(&sets, &fleet), &sets);
        let rows = Vec::from_iter(rows.iter().map(|row| json!(fields.map(|field| &row[field]))));

        assert_eq!(rows[0], json!([2, ["current", "failed"], "image", 0, 0, 0, "code 3"]));
        assert_eq!(rows[1], json!([1, ["serving"], "", 3, 40, 3, null]));
        assert_eq!(fallback(&fleet).unwrap(), "Revision 1 serves in place of revision 2: code 3");
    }
}
