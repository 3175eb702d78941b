//! All that was done and seen in one run, in order.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    observation::Observation,
    players::Tally,
    race::{Races, Span},
    request::{MatchRequest, MatchResponse},
};

/// A place in the history.
pub(super) type Moment = usize;

/// Who may write request ids during a fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Leaders {
    #[default]
    One,
    /// A former leader's writes may land after the next one's.
    OneAndLateWrites,
    /// Both replicas believe that they lead, and both answer.
    Two,
}

#[derive(Clone, Debug)]
pub(super) enum Entry {
    Asked(MatchRequest),
    Answered {
        asked: Moment,
        outcome: MatchResponse,
    },
    /// It shows all that was answered before `began`. Its games were counted after its servers.
    Saw {
        began: Moment,
        observation: Observation,
    },
    Raced(Races),
    /// What the named players met with. Their own checker has written its findings as breaches.
    Played(Tally),
    /// This server's game runs, and is about to end its match.
    Finishing(String),
    /// This server's game runs, and is about to crash, since its build is bad.
    Crashing(String),
    /// This server's game runs, and is about to be lost with its host or its supervisor.
    Lost(String),
    /// These servers' SDK servers were cut off while allocation went on, and have caught up since.
    WasCutOff {
        servers: Vec<String>,
        span: Span,
    },
    TurnedUnhealthy(String),
    /// The Fleet is about to get a new template.
    RollingOut,
    /// The Fleet's template is bad, and it has settled on an earlier one.
    FellBack,
    Injecting {
        fault: String,
        leaders: Leaders,
    },
    Healed,
    /// The faults are over, and the Fleet has had its time to settle.
    Ended(Observation),
    /// Something that outlived the Fleet.
    Leaked(String),
    /// A broken guarantee that is not in the other entries.
    Breach(String),
    Note(String),
}

#[derive(Clone, Default)]
pub(super) struct History(Arc<Mutex<Vec<(Instant, Entry)>>>);

impl History {
    pub(super) fn record(&self, entry: Entry) -> Moment {
        let mut entries = self.0.lock();
        entries.push((Instant::now(), entry));
        entries.len() - 1
    }

    /// The place of the next entry.
    pub(super) fn now(&self) -> Moment {
        self.0.lock().len()
    }

    /// The time since the first entry.
    pub(super) fn elapsed(&self) -> Duration {
        self.0.lock().first().map_or(Duration::ZERO, |(start, _)| start.elapsed())
    }

    pub(super) fn entries(&self) -> Vec<Entry> {
        self.0.lock().iter().map(|(_, entry)| entry.clone()).collect()
    }

    /// Each with the time since the first.
    pub(super) fn timed_entries(&self) -> Vec<(Duration, Entry)> {
        let entries = self.0.lock();
        entries.iter().map(|(time, entry)| (*time - entries[0].0, entry.clone())).collect()
    }
}

/// Leaves out what only repeats itself.
impl fmt::Display for History {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.0.lock();
        let repeats = repeated_failures(&entries);
        let mut last_seen = None;
        for (moment, (time, entry)) in entries.iter().enumerate().filter(|(moment, _)| !repeats.contains(moment)) {
            let text = match entry {
                Entry::Saw { observation, .. } if last_seen.replace(observation) == Some(observation) => continue,
                Entry::Saw { began, observation } => format!("Saw, from {began} on, {observation}"),
                Entry::Ended(observation) => format!("Ended with {observation}"),
                Entry::Raced(races) => races.to_string(),
                Entry::Note(text) => text.clone(),
                other => format!("{other:?}"),
            };
            writeln!(formatter, "{moment:5} {:7.3} s  {text}", (*time - entries[0].0).as_secs_f64())?;
        }
        Ok(())
    }
}

/// Both entries of each attempt that failed just as the one before it with that id.
fn repeated_failures(entries: &[(Instant, Entry)]) -> HashSet<Moment> {
    let mut last_failures = HashMap::new();
    let mut repeats = HashSet::new();
    for (moment, (_, entry)) in entries.iter().enumerate() {
        if let Entry::Answered { asked, outcome: MatchResponse::Unknown(failure) } = entry
            && let Entry::Asked(request) = &entries[*asked].1
            && last_failures.insert(&request.id, failure) == Some(failure)
        {
            repeats.extend([*asked, moment]);
        }
    }
    repeats
}
