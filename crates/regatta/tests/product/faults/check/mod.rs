//! Judges a history, with no I/O.

mod races;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use regatta_api::GameServerState::{Allocated, Unhealthy};

use super::{
    history::{Entry, Leaders, Moment},
    observation::{Observation, is_bad},
    race::{Races, Span},
    request::{MatchRequest, MatchResponse, SEATS, Seats, Wants},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Violation {
    /// A request for a Ready server got one that had a match.
    ServerGivenTwice {
        server: String,
    },
    SeatGivenTwice {
        server: String,
        seat: usize,
    },
    /// The counter and the list disagree, or there are more players than seats.
    SeatsMiscounted {
        server: String,
    },
    IdOnTwoServers {
        id: String,
    },
    /// A server does not show a seat that was granted.
    GrantLost {
        id: String,
        server: String,
    },
    /// A request that was only ever refused has a seat.
    RefusedButSeated {
        id: String,
        server: String,
    },
    MatchEnded {
        server: String,
    },
    /// A bad build got a new match after the Fleet had fallen back.
    MatchOnFailedBuild {
        server: String,
    },
    NeverUnhealthy {
        server: String,
    },
    /// An outage failed a call that could not have lost.
    NeedlesslyUnavailable {
        server: String,
    },
    Unsettled(&'static str),
    Leaked(String),
    Breach(String),
}

/// What a history adds up to.
#[derive(Default)]
pub(super) struct Audit {
    pub(super) violations: BTreeSet<Violation>,
    /// Ids that took a seat too many in a way that is allowed: the id was sent again, and an attempt met two
    /// leaders, or was a former leader's late write.
    pub(super) excused: BTreeSet<String>,
    attempts: BTreeMap<Moment, Attempt>,
    /// The attempts of each id.
    asked: BTreeMap<String, Vec<Moment>>,
    grants: Vec<Grant>,
    /// Who has been shown in each seat, by an answer or by the API.
    holders: BTreeMap<(String, usize), String>,
    /// The servers that have been shown to have a match, oldest first.
    started: Vec<String>,
    /// Those whose games have finished, have crashed or are lost.
    over: BTreeSet<String>,
    lost: BTreeSet<String>,
    unhealthy: BTreeSet<String>,
    on_bad_builds: BTreeSet<String>,
    has_fallen_back: bool,
    /// When each id was first shown on each server.
    shown: BTreeMap<(String, String), Moment>,
    races: Races,
    /// When each server's SDK server alone was cut off.
    cut_offs: Vec<(String, Span)>,
    now: Moment,
    leaders: Leaders,
}

struct Attempt {
    request: MatchRequest,
    outcome: Option<MatchResponse>,
    /// The worst that it met.
    leaders: Leaders,
    /// Whether its id was sent again before it was answered.
    was_overtaken: bool,
}

struct Grant {
    request: MatchRequest,
    server: String,
    asked: Moment,
    answered: Moment,
}

impl Audit {
    pub(super) fn of(history: &[Entry]) -> Self {
        let mut audit = Self::default();
        history.iter().enumerate().for_each(|(moment, entry)| audit.enter(moment, entry));
        audit
    }

    pub(super) fn is_broken(&self) -> bool {
        !self.violations.is_empty()
    }

    /// The servers whose matches should be running, oldest first.
    pub(super) fn matches(&self) -> Vec<String> {
        self.started.iter().filter(|server| !self.over.contains(*server)).cloned().collect()
    }

    pub(super) fn has_bad_build(&self, server: &str) -> bool {
        self.on_bad_builds.contains(server)
    }

    pub(super) fn matches_on_bad_builds(&self) -> Vec<String> {
        self.matches().into_iter().filter(|server| self.has_bad_build(server)).collect()
    }

    /// The requests that have a seat in such a match.
    pub(super) fn seated(&self) -> Vec<MatchRequest> {
        let grants = self.grants.iter().filter(|grant| !self.over.contains(&grant.server));
        let by_id: BTreeMap<_, _> = grants.map(|grant| (&grant.request.id, grant.request.clone())).collect();
        by_id.into_values().collect()
    }

    pub(super) fn lost_matches(&self) -> impl Iterator<Item = &String> {
        self.started.iter().filter(|server| self.lost.contains(*server))
    }

    pub(super) fn not_yet_unhealthy(&self) -> Vec<String> {
        self.lost_matches().filter(|server| !self.unhealthy.contains(*server)).cloned().collect()
    }

    fn enter(&mut self, moment: Moment, entry: &Entry) {
        self.now = moment;
        match entry {
            Entry::Asked(request) => {
                self.open_attempts().for_each(|open| open.was_overtaken |= open.request.id == request.id);
                self.asked.entry(request.id.clone()).or_default().push(moment);
                let request = request.clone();
                let leaders = self.leaders;
                self.attempts.insert(moment, Attempt { request, outcome: None, leaders, was_overtaken: false });
            }
            Entry::Answered { asked, outcome } => {
                let attempt = self.attempts.get_mut(asked).unwrap();
                attempt.outcome = Some(outcome.clone());
                let request = attempt.request.clone();
                match outcome {
                    MatchResponse::Granted { server, seats } => {
                        self.enter_grant(
                            Grant { request, server: server.clone(), asked: *asked, answered: moment },
                            seats,
                        );
                    }
                    MatchResponse::Refused => self.enter_refusal(&request.id, *asked),
                    MatchResponse::Unknown(_) => {}
                }
            }
            Entry::Saw { began, observation } => self.enter_observation(*began, observation),
            Entry::Raced(Races { acts, looks, outages }) => {
                self.races.acts.extend(acts.iter().cloned());
                self.races.looks.extend(looks.iter().cloned());
                self.races.outages.extend(outages);
                // A room that is lost takes its match with it, and any writes that its SDK server had kept.
                self.races.acts.retain(|act| !self.lost.contains(&act.room));
                self.violations.extend(races::violations(&self.races, &self.cut_offs));
            }
            Entry::Finishing(server) | Entry::Crashing(server) => {
                self.over.insert(server.clone());
            }
            Entry::Lost(server) => {
                // One that was finishing may end as Shutdown all the same.
                if self.over.insert(server.clone()) {
                    self.lost.insert(server.clone());
                }
            }
            Entry::WasCutOff { servers, span } => {
                self.cut_offs.extend(servers.iter().map(|server| (server.clone(), *span)));
            }
            Entry::TurnedUnhealthy(server) => {
                self.unhealthy.insert(server.clone());
            }
            Entry::RollingOut => self.has_fallen_back = false,
            Entry::FellBack => self.has_fallen_back = true,
            Entry::Injecting { leaders, .. } => {
                self.leaders = *leaders;
                self.open_attempts().for_each(|open| open.leaders = open.leaders.max(*leaders));
            }
            Entry::Healed => self.leaders = Leaders::One,
            Entry::Ended(observation) => {
                self.violations.extend(observation.unsettled().map(Violation::Unsettled));
                let overlooked = self.not_yet_unhealthy().into_iter();
                self.violations.extend(overlooked.map(|server| Violation::NeverUnhealthy { server }));
            }
            Entry::Leaked(what) => {
                self.violations.insert(Violation::Leaked(what.clone()));
            }
            Entry::Breach(what) => {
                self.violations.insert(Violation::Breach(what.clone()));
            }
            Entry::Played(_) | Entry::Note(_) => {}
        }
    }

    fn open_attempts(&mut self) -> impl Iterator<Item = &mut Attempt> {
        self.attempts.values_mut().filter(|attempt| attempt.outcome.is_none())
    }

    fn enter_grant(&mut self, grant: Grant, seats: &Seats) {
        let id = grant.request.id.clone();
        let server = grant.server.clone();
        self.enter_seats(&server, seats);
        // A late write excuses only a seat that nobody is told of, and that the retry could not have known.
        let mut earlier = self.grants.iter().filter(|earlier| earlier.request.id == id && earlier.server != server);
        let was_told = earlier.any(|earlier| !self.over.contains(&earlier.server));
        let known = self.shown.iter().filter(|((holder, _), since)| *holder == id && **since < grant.asked);
        let known = Vec::from_iter(known.map(|((_, server), _)| server).filter(|server| !self.over.contains(*server)));
        let was_forgotten = !known.is_empty() && !known.contains(&&server);
        if (was_told || was_forgotten) && !self.over.contains(&server) && !self.met_two_leaders(&id) {
            self.violations.insert(Violation::IdOnTwoServers { id: id.clone() });
        }
        self.violations.extend(match seats.of(&id) {
            None => Some(Violation::GrantLost { id, server }),
            Some(1..) if grant.request.wants == Wants::Server => Some(Violation::ServerGivenTwice { server }),
            Some(_) => None,
        });
        self.grants.push(grant);
    }

    /// Whether the id was sent more than once, and at least once while both replicas answered.
    fn met_two_leaders(&self, id: &str) -> bool {
        let asked = self.asked.get(id).filter(|asked| asked.len() > 1);
        asked.into_iter().flatten().any(|moment| self.attempts[moment].leaders == Leaders::Two)
    }

    fn enter_refusal(&mut self, id: &str, asked: Moment) {
        let earlier = self.grants.iter().filter(|grant| grant.request.id == id && grant.answered < asked);
        let forgotten = earlier.filter(|grant| !self.over.contains(&grant.server));
        self.violations
            .extend(forgotten.map(|grant| Violation::GrantLost { id: id.into(), server: grant.server.clone() }));
    }

    fn enter_observation(&mut self, began: Moment, seen: &Observation) {
        for (name, server) in &seen.servers {
            if is_bad(&server.build) {
                self.on_bad_builds.insert(name.clone());
            }
            self.enter_seats(name, &server.seats);
            if server.state == Unhealthy {
                self.unhealthy.insert(name.clone());
            }
        }
        for server in self.matches() {
            let is_doomed = seen.servers.get(&server).is_some_and(|seen| seen.is_leaving || seen.state.is_final());
            // A match that began during the look may have been missed by it.
            let was_known = seen.servers.get(&server).is_some_and(|seen| seen.seats.count > 0)
                || self.grants.iter().any(|grant| grant.server == server && grant.answered < began);
            if is_doomed || (was_known && !seen.running.contains(&server)) {
                self.violations.insert(Violation::MatchEnded { server });
            }
        }
        for Grant { request: MatchRequest { id, .. }, server, answered, .. } in &self.grants {
            let shown = seen.servers.get(server).filter(|seen| seen.state == Allocated);
            if *answered < began && !self.over.contains(server) && shown.and_then(|seen| seen.seats.of(id)).is_none() {
                self.violations.insert(Violation::GrantLost { id: id.clone(), server: server.clone() });
            }
        }
    }

    fn enter_seats(&mut self, server: &str, seats: &Seats) {
        if seats.count != seats.ids.len() as i64 || seats.ids.len() > SEATS {
            self.violations.insert(Violation::SeatsMiscounted { server: server.into() });
        }
        if !seats.ids.is_empty() && !self.started.iter().any(|started| started == server) {
            self.started.push(server.into());
            if self.has_fallen_back && self.has_bad_build(server) {
                self.violations.insert(Violation::MatchOnFailedBuild { server: server.into() });
            }
        }
        for (seat, id) in seats.ids.iter().enumerate() {
            if self.holders.entry((server.into(), seat)).or_insert_with(|| id.clone()) != id {
                self.violations.insert(Violation::SeatGivenTwice { server: server.into(), seat });
            }
            self.shown.entry((id.clone(), server.into())).or_insert(self.now);
            // A server forgets its ids with its match, and a retry then rightly tries anew.
            if !self.over.contains(server) {
                self.check_right_to_sit(id, server);
            }
        }
    }

    fn check_right_to_sit(&mut self, id: &str, server: &str) {
        let attempts = Vec::from_iter(self.asked.get(id).into_iter().flatten().map(|moment| &self.attempts[moment]));
        let sits_elsewhere = (self.holders.iter())
            .any(|((other, _), holder)| holder == id && other != server && !self.over.contains(other));
        // An attempt with an unknown outcome is settled by the refusal of its retry.
        let is_refused = attempts.last().is_some_and(|last| last.outcome == Some(MatchResponse::Refused))
            && attempts
                .iter()
                .all(|attempt| matches!(attempt.outcome, Some(MatchResponse::Refused | MatchResponse::Unknown(_))));
        let violation = match (sits_elsewhere, is_refused) {
            (true, _) => Violation::IdOnTwoServers { id: id.into() },
            (_, true) => Violation::RefusedButSeated { id: id.into(), server: server.into() },
            _ => return,
        };
        // The first write is late if its answer never came, or came only after the retry had been sent.
        let may_have_landed_late = |attempt: &Attempt| match attempt.outcome {
            None | Some(MatchResponse::Unknown(_)) => true,
            Some(MatchResponse::Granted { .. }) => attempt.was_overtaken,
            Some(MatchResponse::Refused) => false,
        };
        let retried = &attempts[..attempts.len().saturating_sub(1)];
        let was_late = retried.iter().any(|attempt| attempt.leaders > Leaders::One && may_have_landed_late(attempt));
        if was_late || self.met_two_leaders(id) {
            self.excused.insert(id.into());
        } else {
            self.violations.insert(violation);
        }
    }
}
