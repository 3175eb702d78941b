//! Counts and times each Fleet's matches.

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, demand::Matches, keys};
use regatta_determinism::HashMap;
use regatta_runtime::{Change, Key};

/// When each running match started, by its server. A server itself tells only of its latest join.
#[derive(Default)]
pub(super) struct MatchTimer(HashMap<Key, Timestamp>);

impl MatchTimer {
    /// The start or the end that a change is.
    pub(super) fn observe(&mut self, change: &Change<GameServer>, now: Timestamp) -> Option<Matches> {
        let [was_in_match, is_in_match] =
            [change.before(), change.after()].map(|server| server.is_some_and(|server| is_playing(server)));
        let server = change.after().or(change.before()).filter(|_| was_in_match != is_in_match)?;
        let key = Key::of(&**server);
        let mut matches = Matches::default();
        match change {
            // Its start was counted by an earlier leader.
            Change::Created(_) => {
                self.0.insert(key, last_allocated(server).unwrap_or(now));
                return None;
            }
            _ if is_in_match => {
                self.0.insert(key, now);
                matches.started = 1;
            }
            _ => {
                matches.ended = 1;
                matches.total_millis = (now.as_millisecond() - self.0.remove(&key)?.as_millisecond()).max(0);
                let stays = change.after().is_some_and(|server| !server.is_leaving() && !server.state().is_final());
                matches.reused = stays.into();
            }
        }
        Some(matches)
    }
}

fn is_playing(server: &GameServer) -> bool {
    server.state() == GameServerState::Allocated && !server.is_leaving()
}

fn last_allocated(server: &GameServer) -> Option<Timestamp> {
    server.annotations().get(keys::LAST_ALLOCATED)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use GameServerState::{Allocated, Ready, RequestReady, Shutdown};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, changed, server_on};

    fn step(from: GameServerState, to: GameServerState) -> Change<GameServer> {
        Change::Updated { old: server_on("n", "a", from), new: server_on("n", "a", to) }
    }

    /// The matches that started, ended and left their server, and their seconds. The changes come 10 s apart.
    fn totals(changes: &[Change<GameServer>]) -> [i64; 4] {
        let (mut timer, mut sum) = (MatchTimer::default(), Matches::default());
        for (place, change) in (0..).zip(changes) {
            sum += timer.observe(change, at(place * 10)).unwrap_or_default();
        }
        assert!(timer.0.is_empty());
        [sum.started, sum.ended, sum.reused, sum.total_millis / 1000]
    }

    #[test]
    fn a_match_lasts_from_its_first_allocation_until_any_end() {
        let deleted = |state| Change::Deleted(server_on("n", "a", state));
        let join = step(Allocated, Allocated);
        assert_eq!(
            totals(&[step(Ready, Allocated), join, step(Allocated, Shutdown), deleted(Shutdown)]),
            [1, 1, 0, 20]
        );
        assert_eq!(totals(&[step(Ready, Allocated), step(Allocated, RequestReady)]), [1, 1, 1, 10]);
        assert_eq!(totals(&[step(Ready, Allocated), deleted(Allocated)]), [1, 1, 0, 10]);
        assert_eq!(totals(&[step(Ready, Shutdown), deleted(Shutdown)]), [0; 4]);
    }

    #[test]
    fn a_match_that_is_found_running_is_timed_from_its_annotation() {
        let annotated = json!({"metadata": {"annotations": {keys::LAST_ALLOCATED: at(-50)}}});
        let found = Change::Created(changed(&server_on("n", "a", Allocated), annotated));
        assert_eq!(totals(&[found, step(Allocated, Shutdown)]), [0, 1, 0, 60]);
    }
}
