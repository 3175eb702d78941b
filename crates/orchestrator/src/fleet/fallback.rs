//! The time in which the last good build serves in the place of a failed one.

use regatta_api::build::{BuildFailure, Fallback};

use super::{
    builds::{Entry, Observed, begin_trial, is_losing_matches},
    evidence::Evidence,
};
use crate::conditions;

/// The failed build's part of the warm pool follows about so many of the latest matches.
const RECENT_MATCHES: i64 = 200;

/// The fallback from `failed` to `stable`. There is none if that has done no better, and the failed build is tried again.
pub(super) fn follow(failed: &mut Entry, stable: &mut Entry, observed: &Observed) -> Option<Fallback> {
    let failure = failed.build.failure.clone()?;
    let revisions = (stable.build.revision, failed.build.revision);
    let stored = observed.fleet.status.as_ref().and_then(|status| status.fallback);
    let Some(mut fallback) = stored.filter(|stored| (stored.revision, stored.failed_revision) == revisions) else {
        return Some(begin(failed, stable, &failure, observed));
    };
    if does_no_better(stable, failed, &failure, &fallback, observed) {
        stable.build.recent -= fallback.baseline;
        begin_trial(&mut failed.build, observed.now);
        return None;
    }
    if stable.sets.iter().any(|set| conditions::cannot_serve(set, observed.now)) {
        fallback.last_resort = true;
    } else if fallback.last_resort {
        fallback.last_resort = ready_servers(stable) < ready_servers(failed).max(1);
    } else {
        fallback.matches += stable.added.new_matches + failed.added.new_matches;
        fallback.matches_on_failed += failed.added.new_matches;
    }
    if fallback.matches > RECENT_MATCHES {
        fallback.matches /= 2;
        fallback.matches_on_failed /= 2;
    }
    Some(fallback)
}

fn begin(failed: &Entry, stable: &mut Entry, failure: &BuildFailure, observed: &Observed) -> Fallback {
    // If it crashes from now on, that speaks for the failed build, and not for a still older one.
    stable.build.on_trial_since = None;
    stable.build.recent.early_crashes = 0;
    let mut fallback = Fallback::default();
    fallback.revision = stable.build.revision;
    fallback.failed_revision = failed.build.revision;
    fallback.baseline = stable.build.recent;
    // While the pool refills, a match that will probably be finished is better than none.
    fallback.last_resort = is_losing_matches(failure) && !failed.evidence(observed).loses_most();
    fallback
}

/// Whether the stable build has failed too since it took over, as both do when their backend is down.
fn does_no_better(
    stable: &Entry,
    failed: &Entry,
    failure: &BuildFailure,
    fallback: &Fallback,
    observed: &Observed,
) -> bool {
    if stable.added.latest_fault.is_none() {
        return false;
    }
    let mut outcomes = stable.build.recent;
    outcomes -= fallback.baseline;
    let since = Evidence::of(outcomes, &stable.servers(observed), failure.time.0, observed.now);
    let before = Evidence::of(fallback.baseline, &[], failure.time.0, observed.now);
    let loses_as_many =
        || since.loses_clearly_more_than(before) && !failed.evidence(observed).loses_clearly_more_than(since);
    since.keeps_crashing_early() || (is_losing_matches(failure) && loses_as_many())
}

fn ready_servers(entry: &Entry) -> i32 {
    entry.sets.iter().filter_map(|set| set.status.as_ref()).map(|status| status.ready_replicas).sum()
}
