//! Holds rollouts at a share of the new matches, and lets them go on.

use anyhow::ensure;
use kube::ResourceExt;
use regatta_api::{Fleet, build::BuildPhase, keys};
use serde_json::json;

use crate::{
    NegativeAnswer, builds,
    kinds::FLEET,
    session::{Session, decode},
};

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

pub(crate) async fn promote(session: &Session, name: &str) -> anyhow::Result<String> {
    let fleet = session.fleet(name).await?;
    if !fleet.annotations().contains_key(keys::CANARY) {
        return Ok(format!("{} has no canary to promote", FLEET.tag(name)));
    }
    ensure!(
        builds::current_failure(&fleet).is_none(),
        NegativeAnswer(format!("the canary of Fleet {name:?} has failed; `regatta doctor {name}` says what to do"))
    );
    session.merge(&session.path(&FLEET, name)?, &json!({"metadata": {"annotations": {keys::CANARY: null}}})).await?;
    Ok(match is_rolling_out(&fleet) {
        true => format!("{} promoted", FLEET.tag(name)),
        false => format!("{} has no rollout now, and will not hold the next", FLEET.tag(name)),
    })
}

/// Whether a new build is on its way to replace another. A change that the status does not answer yet may be one.
fn is_rolling_out(fleet: &Fleet) -> bool {
    builds::current(fleet).is_none_or(|build| {
        build.phase < BuildPhase::Promoted && build.failure.is_none() && builds::undo_revision(fleet).is_some()
    })
}
