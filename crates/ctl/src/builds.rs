//! What a Fleet's status says of its builds. The orchestrator judges them, and the commands only read that.

use kube::ResourceExt;
use regatta_api::{
    Fleet,
    build::{Build, BuildFailure, Canary},
    fleet::FleetStatus,
    keys,
};

use crate::output::Tone;

/// The status, if it answers the latest change to the spec, and no undo waits.
pub(crate) fn observed_status(fleet: &Fleet) -> Option<&FleetStatus> {
    let awaits_undo = fleet.annotations().contains_key(keys::UNDO);
    fleet.status.as_ref().filter(|status| status.observed_generation >= fleet.metadata.generation && !awaits_undo)
}

/// The build of the Fleet's template.
pub(crate) fn current(fleet: &Fleet) -> Option<&Build> {
    observed_status(fleet)?.builds.last()
}

pub(crate) fn current_failure(fleet: &Fleet) -> Option<&BuildFailure> {
    current(fleet)?.failure.as_ref()
}

pub(crate) fn find(fleet: &Fleet, revision: i64) -> Option<&Build> {
    fleet.status.as_ref()?.builds.iter().find(|build| build.revision == revision)
}

pub(crate) fn undo_revision(fleet: &Fleet) -> Option<i64> {
    observed_status(fleet)?.undo_revision
}

/// The words that apply to a build, such as `current` and `failed`, and their tone.
pub(crate) fn states(fleet: &Fleet, revision: i64, is_current: bool) -> (Vec<&'static str>, Tone) {
    let status = fleet.status.as_ref();
    let is_serving = status.is_some_and(|status| status.serving_revision == Some(revision));
    let is_canary = status.and_then(|status| status.canary).is_some_and(|canary| canary.revision == revision);
    let has_failed = find(fleet, revision).is_some_and(|build| build.failure.is_some());
    let words = [("current", is_current), ("serving", is_serving), ("canary", is_canary), ("failed", has_failed)];
    let words = words.into_iter().filter_map(|(word, applies)| applies.then_some(word));
    (words.collect(), if has_failed { Tone::Bad } else { Tone::Plain })
}

/// Reads a canary's share, as the flag and the annotation give it.
pub(crate) fn parse_share(text: &str) -> Option<u8> {
    text.strip_suffix('%').unwrap_or(text).parse().ok().filter(|share| (1..=99).contains(share))
}

/// The canary, if the status answers the annotation. That changes no generation, so nothing else tells.
pub(crate) fn canary(fleet: &Fleet) -> Option<Canary> {
    let share = parse_share(fleet.annotations().get(keys::CANARY)?)?;
    observed_status(fleet)?.canary.filter(|canary| canary.share == share)
}
