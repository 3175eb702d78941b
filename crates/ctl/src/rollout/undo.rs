//! The way back to an earlier build.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use kube::ResourceExt;
use regatta_api::{Fleet, build::BuildPhase, keys};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    history::{self, Revision},
    status::POLL,
};
use crate::{builds, kinds::FLEET, session::Session, summary};

/// How long the orchestrator gets to answer a change that came just before the undo.
const STATUS_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(crate) struct Undo {
    fleet: String,
    revision: i64,
    /// The revision, what it runs, and whether it has failed.
    pub(crate) target: String,
}

impl Undo {
    /// Finds the build to go back to, and changes nothing.
    pub(crate) async fn prepare(session: &Session, name: &str, to: Option<i64>) -> anyhow::Result<Self> {
        let fleet = if to.is_some() { session.fleet(name).await? } else { observed_fleet(session, name).await? };
        Self::choose(&fleet, &history::read(session, &fleet).await?, to)
    }

    /// The annotation names a revision by number, so that a retry cannot undo the undo.
    pub(crate) async fn send(self, session: &Session) -> anyhow::Result<String> {
        let patch = json!({"metadata": {"annotations": {keys::UNDO: self.revision.to_string()}}});
        session.merge(&session.path(&FLEET, &self.fleet)?, &patch).await?;
        Ok(format!("{} goes back to revision {}", FLEET.tag(&self.fleet), self.revision))
    }

    fn choose(fleet: &Fleet, history: &[Revision], to: Option<i64>) -> anyhow::Result<Self> {
        let name = fleet.name_any();
        let number = to.or(builds::undo_revision(fleet)).ok_or_else(|| no_way_back(&name, history))?;
        let revision = history::find(fleet, history, number)?;
        ensure!(
            !revision.is_current,
            "revision {number} is the current one of Fleet {name:?}; `regatta rollout restart {name}` starts it afresh"
        );
        let caveat = match builds::find(fleet, number).map(|build| (&build.failure, build.phase)) {
            Some((Some(failure), _)) => format!(". That build failed: {}", failure.message),
            None | Some((_, BuildPhase::Untried)) => ". Nothing is known of whether that build works".into(),
            Some(_) => String::new(),
        };
        let target = format!("revision {number}: {}{caveat}", summary::build(&revision.template));
        Ok(Self { fleet: name, revision: number, target })
    }
}

fn no_way_back(name: &str, history: &[Revision]) -> anyhow::Error {
    match history.iter().all(|revision| revision.is_current) {
        true => anyhow!("Fleet {name:?} has no earlier build to go back to"),
        false => anyhow!(
            "every earlier build of Fleet {name:?} has failed; to go back to one all the same, pick it from \
             `regatta rollout history {name}`, and pass --to-revision N"
        ),
    }
}

/// An older status would name the way back from another build.
async fn observed_fleet(session: &Session, name: &str) -> anyhow::Result<Fleet> {
    let start = Instant::now();
    loop {
        let fleet = session.fleet(name).await?;
        if builds::observed_status(&fleet).is_some() {
            return Ok(fleet);
        }
        ensure!(
            start.elapsed() < STATUS_TIMEOUT,
            "Regatta has not acted on the latest change to Fleet {name:?}; check that it runs, or pass --to-revision N"
        );
        sleep(POLL).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::{failed_build, fleet, merged, template};

    /// Of the revisions 1 to 3, the second has failed, and the last is current.
    fn choose(undo_revision: Value, to: Option<i64>) -> Result<String, String> {
        let history = [1, 2, 3].map(|number| Revision {
            number,
            template: merged(template(&format!("game:{number}")), json!({})),
            is_current: number == 3,
            stored: Default::default(),
        });
        let status = json!({"builds": [failed_build(2, "CrashLoop", "code 3")], "undoRevision": undo_revision});
        let undo = Undo::choose(&fleet("Complete", json!({"status": status})), &history, to);
        undo.map(|undo| undo.target).map_err(|error| error.to_string())
    }

    #[test]
    fn a_failed_build_comes_back_only_by_its_number() {
        assert_eq!(choose(json!(1), None).unwrap(), "revision 1: game:1. Nothing is known of whether that build works");
        assert!(choose(json!(null), None).unwrap_err().contains("--to-revision"));
        assert_eq!(choose(json!(null), Some(2)).unwrap(), "revision 2: game:2. That build failed: code 3");
    }

    #[test]
    fn the_current_build_is_restarted_instead() {
        assert!(choose(json!(1), Some(3)).unwrap_err().contains("regatta rollout restart arena"));
    }
}
