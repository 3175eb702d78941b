//! Holds rollouts at a share of the new matches, and lets them go on.

use anyhow::{bail, ensure};
use kube::ResourceExt;
use regatta_api::{Fleet, build::BuildPhase, keys};
use serde_json::json;

use crate::{
    NegativeAnswer, builds,
    kinds::FLEET,
    session::{Session, decode, none_on},
};

/// A busy Fleet's status may change between the read and the write.
const PROMOTE_TRIES: usize = 10;

pub(super) fn share(text: &str) -> Result<u8, &'static str> {
    builds::parse_share(text).ok_or("expected a percentage from 1 to 99; `regatta rollout promote` gives a build all")
}

pub(super) async fn hold(session: &Session, name: &str, share: u8) -> anyhow::Result<String> {
    session.fleet(name).await?;
    let patch = json!({"metadata": {"annotations": {keys::CANARY: share.to_string()}}});
    let fleet = decode(session.merge(&session.path(&FLEET, name)?, &patch).await?)?;
    Ok(match is_rolling_out(&fleet) {
        true => format!("{} holds its rollout at {share}% of new matches", FLEET.tag(name)),
        false => format!("{} has no rollout now, and will hold the next at {share}% of new matches", FLEET.tag(name)),
    })
}

/// With `confirmed`, it promotes the canary of that revision or none.
pub(crate) async fn promote(session: &Session, name: &str, confirmed: Option<i64>) -> anyhow::Result<String> {
    for _ in 0..PROMOTE_TRIES {
        let fleet = session.fleet(name).await?;
        if !fleet.annotations().contains_key(keys::CANARY) {
            return Ok(format!("{} has no canary to promote", FLEET.tag(name)));
        }
        ensure!(
            builds::current_failure(&fleet).is_none(),
            NegativeAnswer(format!("the canary of Fleet {name:?} has failed; `regatta doctor {name}` says what to do"))
        );
        let mut patch = json!({"metadata": {"annotations": {keys::CANARY: null}}});
        if let Some(revision) = confirmed {
            ensure!(
                promotable_revision(&fleet) == Some(revision),
                NegativeAnswer(format!(
                    "revision {revision} is no longer the canary of Fleet {name:?}; look at its builds again"
                ))
            );
            patch["metadata"]["resourceVersion"] = json!(fleet.resource_version());
        }
        if none_on(409, session.merge(&session.path(&FLEET, name)?, &patch).await)?.is_some() {
            return Ok(match is_rolling_out(&fleet) {
                true => format!("{} promoted", FLEET.tag(name)),
                false => format!("{} has no rollout now, and will not hold the next", FLEET.tag(name)),
            });
        }
    }
    bail!("Fleet {name:?} kept changing, so nothing was promoted; try again")
}

/// There is none while the status does not answer the latest change, which may be another build.
pub(crate) fn promotable_revision(fleet: &Fleet) -> Option<i64> {
    builds::canary(fleet).filter(|_| builds::current_failure(fleet).is_none()).map(|canary| canary.revision)
}

/// Whether a new build is on its way to replace another. A change that the status does not answer yet may be one.
fn is_rolling_out(fleet: &Fleet) -> bool {
    builds::current(fleet).is_none_or(|build| {
        build.phase < BuildPhase::Promoted && build.failure.is_none() && builds::undo_revision(fleet).is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::fleet;

    #[test]
    fn a_change_to_the_fleet_withdraws_the_revision_that_was_shown() {
        let at = |generation: i64| {
            let metadata = json!({"generation": generation, "annotations": {keys::CANARY: "10"}});
            let status = json!({"observedGeneration": 2, "canary": {"revision": 2, "share": 10}});
            promotable_revision(&fleet("Complete", json!({"metadata": metadata, "status": status})))
        };
        assert_eq!([at(2), at(3)], [Some(2), None]);
    }
}
