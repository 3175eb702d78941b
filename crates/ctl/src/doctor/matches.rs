//! Findings about how a Fleet's builds do in play.

use jiff::SignedDuration;
use regatta_api::{build::Outcomes, record::GameServerRecordSpec};

use super::facts::{Facts, Finding, problem};
use crate::{builds, summary};

/// So many lost matches are worth a look, even beside thousands that went well before.
const MANY_LOSSES: i64 = 3;
const LATELY: SignedDuration = SignedDuration::from_hours(1);

impl Facts {
    /// The Fleet fails only a build that is new, and worse than the one before. Players mind the other losses too.
    pub(super) fn lost_matches(&self) -> Vec<Finding> {
        let Some(status) = &self.fleet.status else { return Vec::new() };
        let in_service = status.serving_revision.into_iter().chain(status.canary.map(|canary| canary.revision));
        let builds = in_service.filter_map(|revision| builds::find(&self.fleet, revision));
        let unfailed = builds.filter(|build| build.failure.is_none());
        unfailed.filter_map(|build| self.losses(build.revision, build.total)).collect()
    }

    fn losses(&self, revision: i64, Outcomes { played, lost, .. }: Outcomes) -> Option<Finding> {
        let is_late = |crash: &&GameServerRecordSpec| {
            crash.ended_at.as_ref().is_some_and(|ended| self.now.duration_since(ended.0) < LATELY)
        };
        let in_matches = || self.crashes_of(revision).filter(|crash| crash.in_match);
        let lost_lately = in_matches().filter(is_late).count() as i64;
        let percent = lost.saturating_mul(100) / played.max(1);
        if percent < 1 && lost_lately < MANY_LOSSES {
            return None;
        }
        let mut what = format!("Revision {revision} has lost {lost} of {played} matches to crashes or hangs");
        if lost_lately > 0 && lost_lately < lost {
            what += &format!(", at least {lost_lately} of them in the last hour");
        }
        let mut advice = vec![format!(
            "List them: `regatta get servers --ended --fleet {} --revision {revision} --crashed`",
            self.name()
        )];
        if let Some(latest) = in_matches().next_back() {
            what += &format!(". {}", latest.cause);
            advice.insert(0, format!("Read the latest crash: `regatta logs {}`", latest.server));
        }
        advice.push("A game that ends its match as it should calls the SDK's Shutdown, or exits with 0".into());
        Some(problem(what, advice).only_if(lost >= MANY_LOSSES && percent >= 10))
    }

    /// Later crashes may be only the consequence of the first.
    pub(super) fn first_crash_advice(&self, revision: i64) -> Option<String> {
        Some(format!("Read the first crash: `regatta logs {}`", self.crashes_of(revision).next()?.server))
    }

    pub(super) fn canary(&self) -> Option<Finding> {
        let canary = builds::canary(&self.fleet).filter(|_| builds::current_failure(&self.fleet).is_none())?;
        let name = self.name();
        let advice = [
            format!("Compare the builds: `regatta rollout history {name}`"),
            format!("Then `regatta rollout promote {name}`, or `regatta rollout undo {name}`"),
        ];
        let what = format!("The rollout holds at its canary. {}", summary::canary_share(canary));
        Some(problem(what, advice).only_if(false))
    }

    fn crashes_of(&self, revision: i64) -> impl DoubleEndedIterator<Item = &GameServerRecordSpec> {
        self.crashes.iter().filter(move |crash| crash.revision == Some(revision))
    }
}
