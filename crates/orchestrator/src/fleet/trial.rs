//! Whether a new build has failed.

use std::time::Duration;

use jiff::SignedDuration;
use regatta_api::build::{BuildFailure, BuildPhase};

use super::{
    builds::{Entry, Observed, begin_trial, good_ones, is_losing_matches, stored_time},
    evidence::{Evidence, MIN_CRASHES},
};
use crate::{
    cause::{Cause, Reason},
    conditions,
};

/// A trial ends after so many matches and so much time. Trouble after that is seldom the build's, and the one before may
/// no longer suit the players' clients.
const TRIAL_MATCHES: i64 = 100;
const TRIAL_TIME: SignedDuration = SignedDuration::from_hours(1);

/// Judges a build by those that came before it.
pub(super) fn judge(entry: &mut Entry, earlier: &[Entry], observed: &Observed) {
    let Some(since) = entry.build.on_trial_since.clone() else { return };
    if entry.build.failure.is_some() {
        return;
    }
    let cause = match entry.build.phase {
        BuildPhase::Untried => entry.sets.iter().find_map(|set| conditions::fault_of_build(set)),
        _ => verdict(entry, earlier, observed),
    };
    if let Some(Cause { reason, message }) = cause {
        entry.build.failure = Some(BuildFailure::new(format!("{reason:?}"), message, stored_time(observed.now)));
    } else if entry.build.phase == BuildPhase::Promoted
        && entry.build.recent.played >= TRIAL_MATCHES
        && observed.now.duration_since(since.0) >= TRIAL_TIME
    {
        entry.build.on_trial_since = None;
    }
}

/// Only a crash can fail a build, so the servers are seldom counted.
fn verdict(entry: &Entry, earlier: &[Entry], observed: &Observed) -> Option<Cause> {
    let Entry { build, added, .. } = entry;
    let may_be_losing = added.outcomes.lost > 0 && build.recent.lost >= MIN_CRASHES;
    let may_be_crashing = added.outcomes.early_crashes > 0 && build.recent.early_crashes >= MIN_CRASHES;
    let latest = added.latest_fault.as_ref().filter(|_| may_be_losing || may_be_crashing)?;
    let own = entry.evidence(observed);
    let baseline = baseline(earlier);
    let before = evidence_of(baseline, observed);
    let revision = build.revision;

    if may_be_losing && own.loses_clearly_more_than(before) {
        let Evidence { lost, matches, .. } = own;
        let comparison = baseline.filter(|_| before.matches > 0).map_or(String::new(), |baseline| {
            format!(", against {} of {} on revision {}", before.lost, before.matches, baseline.build.revision)
        });
        let message = format!("Revision {revision} lost {lost} of {matches} matches{comparison}. {latest}");
        Some(Cause::new(Reason::LosingMatches, message))
    } else if may_be_crashing && own.keeps_crashing_early() && !before.keeps_crashing_early() {
        let message = format!("{} servers of revision {revision} ended just after Ready. {latest}", own.early_crashes);
        Some(Cause::new(Reason::CrashLoop, message))
    } else {
        None
    }
}

/// The last good build that has played. If none is good, what has always happened is no fault of the new one.
fn baseline<'e, 'a>(earlier: &'e [Entry<'a>]) -> Option<&'e Entry<'a>> {
    let has_played = |entry: &&Entry| entry.build.recent.played > 0;
    let good: Vec<_> = good_ones(earlier).into_iter().map(|(_, entry)| entry).collect();
    match good.first() {
        Some(best) => good.iter().copied().find(has_played).or(Some(best)),
        None => earlier.iter().rfind(has_played),
    }
}

fn evidence_of(entry: Option<&Entry>, observed: &Observed) -> Evidence {
    entry.map(|entry| entry.evidence(observed)).unwrap_or_default()
}

/// Ends the failure of a build that has kept serving, once it does well. Until then, gives the time to look again.
pub(super) fn reconsider(entry: &mut Entry, earlier: &[Entry], observed: &Observed) -> Option<Duration> {
    let failure = entry.build.failure.as_ref().filter(|_| entry.build.phase > BuildPhase::Untried)?;
    if is_losing_matches(failure) {
        if entry.evidence(observed).does_as_well_as(evidence_of(baseline(earlier), observed)) {
            begin_trial(&mut entry.build, observed.now);
        } else if entry.build.recent.played > TRIAL_MATCHES {
            // Or it would take a longer time to forget a long outage.
            let recent = &mut entry.build.recent;
            [&mut recent.played, &mut recent.lost, &mut recent.lost_after_millis].into_iter().for_each(|sum| *sum /= 2);
        }
        return None;
    }
    let left = entry.time_to_last(observed, Some(failure.time.0));
    let outcomes = entry.added.outcomes;
    if left == Some(Duration::ZERO) || outcomes.played > outcomes.lost {
        begin_trial(&mut entry.build, observed.now);
        return None;
    }
    left
}
