//! Keeps `status.builds`: what each of a Fleet's templates has played, and how far it has come.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use regatta_api::{
    Fleet, GameServer, GameServerSet, GameServerState, GameServerTemplate,
    build::{Build, BuildFailure, BuildPhase, Outcomes},
    keys,
};
use serde_json::json;

use super::{
    evidence::Evidence,
    history::revision_of,
    outcomes::{Uncounted, UncountedBySet, is_in, time_of, time_to_last},
};
use crate::{cause::Reason, conditions, digest::short_digest};

pub(crate) struct Observed<'a> {
    pub(crate) fleet: &'a Fleet,
    /// The number of the Fleet's template.
    pub(crate) revision: i64,
    /// The numbers of the templates that are kept.
    pub(crate) history: &'a [i64],
    pub(crate) sets: &'a [Arc<GameServerSet>],
    pub(crate) servers: &'a dyn Fn(&GameServerSet) -> Vec<Arc<GameServer>>,
    pub(crate) uncounted: &'a UncountedBySet,
    pub(crate) min_ready: Duration,
    pub(crate) now: Timestamp,
}

/// A build, with what is known of it beyond its Fleet's status.
pub(super) struct Entry<'a> {
    pub(super) build: Build,
    /// Usually one, and none once its servers are gone.
    pub(super) sets: Vec<&'a GameServerSet>,
    /// What this pass has added to its counts.
    pub(super) added: Uncounted,
}

/// The builds, oldest first, with all that was uncounted added.
pub(super) fn entries<'a>(observed: &Observed<'a>) -> Vec<Entry<'a>> {
    let stored = observed.fleet.status.as_ref().map_or(&[][..], |status| &status.builds);
    let mut entries: Vec<_> = stored.iter().cloned().map(Entry::new).collect();
    for set in observed.sets {
        let hash = template_hash(&set.spec.template);
        let found = || found_running(set).filter(|_| stored.is_empty());
        let new = || found().unwrap_or_else(|| untried(revision_of(set), observed.now));
        entry_of(&mut entries, hash, new).sets.push(set);
    }
    let hash = template_hash(&observed.fleet.spec.template);
    let current = entry_of(&mut entries, hash.clone(), || untried(observed.revision, observed.now));
    if current.build.revision != observed.revision {
        come_back(&mut entries, &hash, observed);
    }

    entries.retain(|Entry { build, sets, .. }| {
        !sets.is_empty() || build.template_hash == hash || observed.history.contains(&build.revision)
    });
    entries.sort_by_key(|entry| entry.build.revision);
    for entry in &mut entries {
        entry.count(observed.uncounted);
        entry.advance(observed);
    }
    entries
}

fn template_hash(template: &GameServerTemplate) -> String {
    short_digest(&json!(template.canonical()).to_string(), 9)
}

fn entry_of<'e, 'a>(entries: &'e mut Vec<Entry<'a>>, hash: String, new: impl FnOnce() -> Build) -> &'e mut Entry<'a> {
    let place = entries.iter().position(|entry| entry.build.template_hash == hash).unwrap_or_else(|| {
        let mut build = new();
        build.template_hash = hash;
        entries.push(Entry::new(build));
        entries.len() - 1
    });
    &mut entries[place]
}

fn untried(revision: i64, now: Timestamp) -> Build {
    let mut build = Build::default();
    build.revision = revision;
    begin_trial(&mut build, now);
    build
}

/// A build that worked before anybody kept count, as under Agones, is not new.
fn found_running(set: &GameServerSet) -> Option<Build> {
    let mut build = Build::default();
    build.revision = revision_of(set);
    build.phase = BuildPhase::Promoted;
    conditions::is_proven(set).then_some(build)
}

/// Somebody has chosen an earlier template. If that served well, they are getting away from the builds that followed it.
fn come_back(entries: &mut [Entry], hash: &str, observed: &Observed) {
    let Some(place) = entries.iter().position(|entry| entry.build.template_hash == hash) else { return };
    let earlier_revision = entries[place].build.revision;
    if entries[place].standing(entries) == Standing::Good(BuildPhase::Promoted) {
        entries.iter_mut().for_each(|entry| entry.build.undone |= entry.build.revision > earlier_revision);
    } else {
        let build = &mut entries[place].build;
        build.phase = BuildPhase::Untried;
        build.undone = false;
        begin_trial(build, observed.now);
    }
    entries[place].build.revision = observed.revision;
}

pub(super) fn begin_trial(build: &mut Build, now: Timestamp) {
    build.failure = None;
    build.recent = Outcomes::default();
    build.on_trial_since = Some(stored_time(now));
}

/// In whole seconds, as the API stores it.
pub(super) fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

impl Entry<'_> {
    fn new(build: Build) -> Self {
        Self { build, sets: Vec::new(), added: Uncounted::default() }
    }

    fn count(&mut self, uncounted: &UncountedBySet) {
        for of_set in self.sets.iter().filter_map(|set| uncounted.get(&set.uid()?)) {
            self.added += of_set.clone();
        }
        // Some games end by themselves when nobody comes. One that never lasts could never be trusted.
        if self.build.phase < BuildPhase::Trusted {
            self.added.outcomes.early_crashes += self.added.early_exits;
        }
        self.build.total += self.added.outcomes;
        self.build.recent += self.added.outcomes;
        // Or the stray crashes of a busy Fleet would add up.
        self.build.recent.early_crashes = (self.build.recent.early_crashes - self.added.outcomes.played).max(0);
    }

    fn advance(&mut self, observed: &Observed) {
        if self.build.phase >= BuildPhase::Trusted {
            return;
        }
        let is_in_use = self.servers(observed).iter().any(|server| server.state().is_in_use());
        let has_lasted = self.time_to_last(observed, None) == Some(Duration::ZERO);
        let phase = if is_in_use || has_lasted || self.added.new_matches > 0 {
            BuildPhase::Trusted
        } else if self.sets.iter().any(|set| conditions::is_proven(set)) || self.added.outcomes.early_crashes > 0 {
            BuildPhase::Started
        } else {
            return;
        };
        if self.build.phase == BuildPhase::Untried {
            self.build.failure = None;
        }
        self.build.phase = phase;
    }

    /// How long until one of the servers that have turned Ready, at all or `since`, has lasted.
    pub(super) fn time_to_last(&self, observed: &Observed, since: Option<Timestamp>) -> Option<Duration> {
        let servers = self.servers(observed);
        let ready = servers.iter().filter(|server| is_in(server, GameServerState::Ready));
        let recent = ready.filter(|server| time_of(server, keys::READY_AT) >= since);
        recent.map(|server| time_to_last(server, observed.min_ready, observed.now)).min()
    }

    /// How it has done in its trial, or in all its time if that is over.
    pub(super) fn evidence(&self, observed: &Observed) -> Evidence {
        let since = self.build.on_trial_since.as_ref().map_or(Timestamp::MIN, |since| since.0);
        Evidence::of(self.build.recent, &self.servers(observed), since, observed.now)
    }

    pub(super) fn servers(&self, observed: &Observed) -> Vec<Arc<GameServer>> {
        self.sets.iter().flat_map(|set| (observed.servers)(set)).collect()
    }

    /// A build may be replaced before it has crashed often enough to fail. That does not make it a good one.
    fn standing(&self, all: &[Entry]) -> Standing {
        let Build { phase, total, recent, .. } = self.build;
        let finishes_most = |total: Outcomes| total.played - total.lost > total.lost;
        let loses_most = total.lost > total.played - total.lost;
        let is_outdone = loses_most && all.iter().any(|other| finishes_most(other.build.total));
        let never_lasted = phase < BuildPhase::Trusted && recent.early_crashes > 0;
        match &self.build.failure {
            Some(failure) if is_losing_matches(failure) && finishes_most(total) && !self.build.undone => {
                Standing::Lossy
            }
            Some(_) => Standing::Bad,
            None if is_outdone || never_lasted => Standing::Bad,
            None if self.build.undone => Standing::Undone,
            None => Standing::Good(phase),
        }
    }
}

/// How fit a build is to be gone back to, from the worst to the best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Bad,
    /// It has failed, but finishes most of its matches.
    Lossy,
    /// Its fault may be one that Regatta cannot see.
    Undone,
    Good(BuildPhase),
}

pub(super) fn is_losing_matches(failure: &BuildFailure) -> bool {
    Reason::parse(&failure.reason) == Some(Reason::LosingMatches)
}

/// The builds to fall back on, with their places. The best comes first, and the newest among equals.
pub(super) fn good_ones<'e, 'a>(entries: &'e [Entry<'a>]) -> Vec<(usize, &'e Entry<'a>)> {
    let will_do = |standing| standing == Standing::Lossy || standing >= Standing::Good(BuildPhase::Started);
    let mut good: Vec<_> = entries.iter().enumerate().filter(|(_, entry)| will_do(entry.standing(entries))).collect();
    good.sort_by_key(|(_, entry)| entry.standing(entries));
    good.reverse();
    good
}

/// The revision that an undo restores. One of which nothing is known comes after all that have worked.
pub(super) fn undo_revision(observed: &Observed, entries: &[Entry]) -> Option<i64> {
    let standing_of = |revision: i64| {
        let entry = entries.iter().find(|entry| entry.build.revision == revision);
        entry.map_or(Standing::Good(BuildPhase::Untried), |entry| entry.standing(entries))
    };
    let earlier = observed.history.iter().copied().filter(|revision| *revision != observed.revision);
    let (standing, revision) = earlier.map(|revision| (standing_of(revision), revision)).max()?;
    (standing >= Standing::Undone).then_some(revision)
}
