//! Games that race the matchmaker: their Fleet, their SDK calls, and the record of who was told what.
//!
//! Its servers, the rooms, host one match after another. So each act is kept with the span of time in which it took
//! effect, and [`check`](super::check) asks whether any order within those spans is lawful.

use std::{collections::BTreeMap, fmt, time::Duration};

use fastrand::Rng;
use regatta_api::keys;
use serde_json::{Value, json};

use super::{
    observation::Server,
    request::{MatchRequest, PLAYERS, Wants},
};
use crate::game::Game;

pub(super) const ROOMS: &str = "rooms";
pub(super) const MAX_ROOMS: usize = 3;
/// Of the counter, of the list and of the tracked players. So few that most calls are about the last seat.
pub(super) const ROOM_SEATS: usize = 2;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Call {
    Ready,
    Allocate,
    Reserve {
        seconds: u32,
    },
    Shutdown,
    Count {
        diff: i64,
    },
    AddValue(String),
    /// Whichever value is first in the list by then.
    RemoveValue,
    Connect(char),
    Disconnect(char),
    /// Enough labels to meet the limit on the rate of writes.
    Chatter,
    /// One of [`NEUTRAL_CALLS`].
    Neutral(usize),
}

/// The calls that neither take nor free anything.
const NEUTRAL_CALLS: [(&str, &str); 13] = [
    ("POST /health", "{}"),
    ("GET /gameserver", ""),
    ("PUT /metadata/label", r#"{"key": "map", "value": "dust"}"#),
    ("PUT /metadata/annotation", r#"{"key": "note", "value": "hello"}"#),
    ("GET /v1beta1/counters/players", ""),
    ("PATCH /v1beta1/counters/players", r#"{"capacity": 2}"#),
    ("GET /v1beta1/lists/players", ""),
    ("PATCH /v1beta1/lists/players", r#"{"capacity": 2}"#),
    ("PUT /alpha/player/capacity", r#"{"count": 2}"#),
    ("GET /alpha/player/capacity", ""),
    ("GET /alpha/player/count", ""),
    ("GET /alpha/player/connected", ""),
    ("GET /alpha/player/connected/a", ""),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SdkResult {
    Yes,
    No,
    Unavailable,
    /// The SDK server went away.
    Nothing,
}

/// What every game does, and what the matchmaker asks for beside it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Race {
    pub(super) calls: Vec<Call>,
    pub(super) request: MatchRequest,
    /// The matchmaker asks only once the games' calls have returned.
    pub(super) asks_after: bool,
}

/// Since the start of the run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span {
    pub(super) began: Duration,
    pub(super) ended: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Action {
    /// Its span covers all of its attempts.
    Grant(Wants),
    Call(Call, SdkResult),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Act {
    pub(super) room: String,
    pub(super) span: Span,
    pub(super) action: Action,
}

/// The rooms whose games run, as the API shows them.
#[derive(Clone, Debug)]
pub(super) struct Look {
    pub(super) span: Span,
    pub(super) rooms: BTreeMap<String, Server>,
}

/// One round's races. All of its calls have been answered.
#[derive(Clone, Debug, Default)]
pub(super) struct Races {
    pub(super) acts: Vec<Act>,
    pub(super) looks: Vec<Look>,
    /// When the API was sure to be away.
    pub(super) outages: Vec<Span>,
}

impl Race {
    pub(super) fn random(id: String, rng: &mut Rng) -> Self {
        let player = rng.char('a'..='c');
        let (mut calls, wants) = match rng.u8(0..16) {
            0..4 => (vec![Call::Count { diff: 1 }, Call::AddValue(format!("walk-in-{id}"))], Wants::Seat),
            4..6 => (vec![Call::Allocate], Wants::Server),
            6..8 => (vec![Call::Reserve { seconds: rng.u32(0..2) }], Wants::Server),
            8..14 => {
                let wants = if rng.bool() { Wants::Server } else { Wants::Seat };
                (vec![Call::RemoveValue, Call::Count { diff: -1 }, Call::Ready], wants)
            }
            14 => (vec![Call::Disconnect(rng.char('a'..='c')), Call::Connect(player)], Wants::Seat),
            _ if rng.bool() => (vec![Call::Shutdown], Wants::Server),
            _ => (vec![Call::Allocate, Call::Reserve { seconds: 1 }], Wants::Seat),
        };
        // Or the rooms would soon be full, and nothing would be granted.
        if rng.bool() {
            calls.splice(..0, [Call::RemoveValue, Call::Count { diff: -1 }]);
        }
        calls.insert(
            0,
            if rng.u8(0..4) == 0 { Call::Chatter } else { Call::Neutral(rng.usize(0..NEUTRAL_CALLS.len())) },
        );
        Self { calls, request: MatchRequest { id, wants, waits: false, build: None }, asks_after: rng.bool() }
    }

    /// The spec of its GameServerAllocation.
    pub(super) fn spec(&self) -> Value {
        let mut spec = self.request.spec();
        for selector in spec["selectors"].as_array_mut().unwrap() {
            selector["matchLabels"][keys::FLEET] = ROOMS.into();
            // A game takes seats on a Ready server too.
            selector["counters"] = json!({PLAYERS: {"minAvailable": 1}});
            selector["lists"] = selector["counters"].clone();
        }
        spec
    }
}

impl Call {
    pub(super) async fn make(&self, game: &Game) -> SdkResult {
        let list = |verb: &str| format!("POST /v1beta1/lists/{PLAYERS}:{verb}");
        let (request, body): (String, _) = match self {
            Self::Ready => ("POST /ready".into(), json!({})),
            Self::Allocate => ("POST /allocate".into(), json!({})),
            Self::Reserve { seconds } => ("POST /reserve".into(), json!({"seconds": seconds})),
            Self::Shutdown => ("POST /shutdown".into(), json!({})),
            Self::Count { diff } => (format!("PATCH /v1beta1/counters/{PLAYERS}"), json!({"countDiff": diff})),
            Self::AddValue(value) => (list("addValue"), json!({"value": value})),
            Self::RemoveValue => {
                let shown = game.try_call(&format!("GET /v1beta1/lists/{PLAYERS}"), "").await;
                (list("removeValue"), json!({"value": shown.map(|(_, list)| list["values"][0].clone())}))
            }
            Self::Connect(id) => ("POST /alpha/player/connect".into(), json!({"playerID": id})),
            Self::Disconnect(id) => ("POST /alpha/player/disconnect".into(), json!({"playerID": id})),
            Self::Chatter => {
                for _ in 0..12 {
                    let label = json!({"key": "tick", "value": fastrand::u32(..).to_string()});
                    game.try_call("PUT /metadata/label", &label.to_string()).await;
                }
                return SdkResult::Yes;
            }
            Self::Neutral(index) => {
                return SdkResult::of(game.try_call(NEUTRAL_CALLS[*index].0, NEUTRAL_CALLS[*index].1).await);
            }
        };
        SdkResult::of(game.try_call(&request, &body.to_string()).await)
    }
}

impl SdkResult {
    fn of(answer: Option<(u16, Value)>) -> Self {
        match answer {
            Some((200, reply)) if reply["bool"] != false => Self::Yes,
            Some((503, _)) => Self::Unavailable,
            Some(_) => Self::No,
            None => Self::Nothing,
        }
    }
}

impl fmt::Display for Races {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let acts = self.acts.iter().map(|Act { room, span, action }| (*span, format!("{room}: {action:?}")));
        let changes = self.looks.chunk_by(|earlier, later| earlier.rooms == later.rooms).map(|alike| &alike[0]);
        let looks = changes.map(|Look { span, rooms }| {
            let rooms = rooms.iter().map(|(name, room)| format!("{name} {} {:?}", room.state, room.seats.ids));
            (*span, format!("Saw {}", Vec::from_iter(rooms).join(", ")))
        });
        let mut lines = Vec::from_iter(acts.chain(looks));
        lines.sort_by_key(|(span, _)| span.began);
        write!(formatter, "The races of this round:")?;
        lines.iter().try_for_each(|(Span { began, ended }, text)| {
            write!(formatter, "\n{:19}{:.3} to {:.3} s  {text}", "", began.as_secs_f64(), ended.as_secs_f64())
        })
    }
}
