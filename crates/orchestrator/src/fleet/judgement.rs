//! Which of a Fleet's builds have failed, and which should serve.

#[cfg(test)]
mod tests;

use std::time::Duration;

use regatta_api::{
    Fleet,
    build::{Build, BuildPhase, Canary, Fallback},
};

use super::{
    builds::{self, Entry, Observed},
    fallback,
    sets::split_sets,
    trial,
};
use crate::{
    cause::{Cause, Reason},
    options::FleetOptions,
    recreate,
};

#[derive(Debug, Default)]
pub(crate) struct Judgement {
    /// The number of the Fleet's template.
    pub(crate) revision: i64,
    pub(crate) builds: Vec<Build>,
    /// Whether the build that is being rolled out may replace the others.
    pub(crate) is_trusted: bool,
    /// Why that build has failed, unless its set tells.
    pub(crate) failure: Option<Cause>,
    /// The last good build before it.
    pub(crate) stable_revision: Option<i64>,
    /// Whether that must serve, even if its set is gone.
    pub(crate) needs_stable: bool,
    pub(crate) undo_revision: Option<i64>,
    pub(crate) canary: Option<Canary>,
    pub(crate) fallback: Option<Fallback>,
    pub(crate) recheck_in: Option<Duration>,
}

impl Judgement {
    pub(super) fn has_failed(&self, revision: i64) -> bool {
        self.builds.iter().any(|build| build.revision == revision && build.failure.is_some())
    }
}

pub(crate) fn judge(observed: &Observed) -> Judgement {
    let options = FleetOptions::of(observed.fleet);
    let mut entries = builds::entries(observed);
    // Matches outlive a rollout, so a build may fail after the next has come.
    for place in 0..entries.len() {
        let (earlier, rest) = entries.split_at_mut(place);
        trial::judge(&mut rest[0], earlier, observed);
    }

    // During a pause, the Fleet's own template may still be waiting.
    let (active_set, old_sets) = split_sets(observed.fleet, observed.sets, options.is_paused);
    let is_active = |entry: &Entry| match active_set {
        Some(active_set) => entry.sets.iter().any(|set| std::ptr::eq(*set, active_set)),
        None => entry.build.revision == observed.revision,
    };
    let place = entries.iter().rposition(is_active).unwrap_or(0);
    let (earlier, rest) = entries.split_at_mut(place);
    let active = &mut rest[0];
    let stable = builds::good_ones(earlier).first().map(|(place, _)| *place);
    // Under `Recreate`, two builds never run side by side.
    let partner = stable.filter(|_| !recreate::applies_to(observed.fleet));

    let mut judgement = Judgement { revision: observed.revision, ..Judgement::default() };
    judgement.stable_revision = stable.map(|stable| earlier[stable].build.revision);
    match partner.filter(|_| options.falls_back && active.build.phase > BuildPhase::Untried) {
        Some(stable) => judgement.fallback = fallback::follow(active, &mut earlier[stable], observed),
        None => judgement.recheck_in = trial::reconsider(active, earlier, observed),
    }
    if active.build.phase == BuildPhase::Trusted && judgement.fallback.is_none() {
        judgement.canary = partner.and(options.canary).map(|share| Canary::new(active.build.revision, share));
        let is_held = options.is_paused || judgement.canary.is_some() || active.build.failure.is_some();
        if !is_held && old_sets.iter().all(|set| set.spec.replicas == 0) {
            active.build.phase = BuildPhase::Promoted;
        }
    }
    judgement.is_trusted = active.build.phase >= BuildPhase::Trusted;
    judgement.failure = failure_of(&active.build, judgement.fallback, observed.fleet);
    // Until a build is trusted, the one before it serves. There may be none left that has not failed.
    let has_failed = |entry: &Entry| !entry.sets.is_empty() && entry.build.failure.is_some();
    let is_stranded = !judgement.is_trusted && (has_failed(active) || earlier.iter().any(has_failed));
    judgement.needs_stable = judgement.fallback.is_some()
        || judgement.canary.is_some()
        || (is_stranded && options.falls_back && partner.is_some());

    let untrusted = entries.iter().filter(|entry| entry.build.phase < BuildPhase::Trusted);
    let waits = untrusted.filter_map(|entry| entry.time_to_last(observed, None));
    judgement.recheck_in = waits.chain(judgement.recheck_in).min();
    judgement.undo_revision = builds::undo_revision(observed, &entries);
    judgement.builds = entries.into_iter().map(|entry| entry.build).collect();
    judgement
}

/// The set of a build that has never started tells what it waits for now, unless it has no servers to tell by.
fn failure_of(build: &Build, fallback: Option<Fallback>, fleet: &Fleet) -> Option<Cause> {
    let failure =
        build.failure.as_ref().filter(|_| build.phase > BuildPhase::Untried || fleet.spec.replicas == Some(0))?;
    let consequence = fallback.map(|fallback| format!("New matches go to revision {}. ", fallback.revision));
    Some(Cause::new(Reason::parse(&failure.reason)?, consequence.unwrap_or_default() + &failure.message))
}
