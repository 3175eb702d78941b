//! The requests for a party's seats.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::SocketAddr,
    time::Duration,
};

use kube::api::PostParams;
use regatta_api::{
    GameServerAllocation,
    allocation::{AllocationState, GameServerAllocationStatus},
};
use regatta_model::keys;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{
    CALL_TIMEOUT, Players, TABLES,
    door::Door,
    party::Manner,
    record::{Answer, Request},
};
use crate::faults::{race::Span, request::PLAYERS};

/// A party that finds no room so often goes home.
const MAX_REFUSALS: usize = 3;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub(super) struct Seat {
    pub(super) door: Door,
    pub(super) ticket: String,
    pub(super) told: Instant,
}

impl Players {
    /// Asks until the outcome is known, and gives the seats by player.
    pub(super) async fn ask(&self, party: &[String], manner: Manner) -> BTreeMap<String, Seat> {
        let attempts = async {
            let mut refusals = 0;
            while refusals < MAX_REFUSALS {
                let began = self.history.elapsed();
                let (answer, address) = self.post(party, manner).await;
                let span = Span { began, ended: self.history.elapsed() };
                let request = Request { span, party: party.into(), has_id: manner.has_id, answer: answer.clone() };
                self.record.lock().requests.push(request);
                match answer {
                    Answer::Seated { room, tickets, .. } => {
                        let door = Door { room, address: address.unwrap() };
                        let seat = |ticket| Seat { door: door.clone(), ticket, told: Instant::now() };
                        return tickets.into_iter().map(|(player, ticket)| (player, seat(ticket))).collect();
                    }
                    Answer::Conflict => break,
                    Answer::NoRoom if *self.sent_home.borrow() => break,
                    Answer::NoRoom => refusals += 1,
                    Answer::Unknown(_) => {}
                }
                sleep(RETRY_INTERVAL).await;
            }
            BTreeMap::new()
        };
        self.in_time(&format!("{party:?} is answered"), attempts).await.unwrap_or_default()
    }

    async fn post(&self, party: &[String], manner: Manner) -> (Answer, Option<SocketAddr>) {
        let mut annotations = json!({});
        if manner.has_id {
            // The same players always send the same id, even after their seats have ended.
            annotations[keys::REQUEST_ID] = format!("party-{:x}", digest(party)).into();
        }
        if manner.waits {
            annotations[keys::WAIT] = "1s".into();
        }
        let fleet = json!({keys::FLEET: TABLES});
        let mut selectors =
            [json!({"gameServerState": "Allocated", "matchLabels": fleet}), json!({"matchLabels": fleet})];
        if manner.prefers_new_room {
            selectors.reverse();
        }
        let spec = json!({
            "selectors": selectors,
            "metadata": {"annotations": annotations},
            "lists": {PLAYERS: {"addValues": party}},
        });
        let allocation = GameServerAllocation::new("", serde_json::from_value(spec).unwrap());
        let failure = match timeout(CALL_TIMEOUT, self.world.api().create(&PostParams::default(), &allocation)).await {
            Ok(Ok(answer)) => return read(answer.status.unwrap()),
            Ok(Err(kube::Error::Api(status))) if status.code == 409 => return (Answer::Conflict, None),
            Ok(Err(kube::Error::Api(status))) => format!("{}: {}", status.code, status.message),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".into(),
        };
        (Answer::Unknown(failure), None)
    }
}

fn read(mut status: GameServerAllocationStatus) -> (Answer, Option<SocketAddr>) {
    if status.state != AllocationState::Allocated {
        return (Answer::NoRoom, None);
    }
    let tickets = status.metadata.and_then(|mut metadata| metadata.annotations.remove(keys::TICKETS));
    let answer = Answer::Seated {
        room: status.game_server_name,
        tickets: tickets.map(|text| serde_json::from_str(&text).unwrap()).unwrap_or_default(),
        list: status.lists.remove(PLAYERS).map(|list| list.values).unwrap_or_default(),
    };
    (answer, Some(SocketAddr::new(status.address.parse().unwrap(), status.ports[0].port)))
}

pub(super) fn digest(value: impl std::hash::Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
