//! From a seed to the parties, and what each of their players means to do.

use fastrand::Rng;

use super::record::SIZE;

#[derive(Debug, PartialEq)]
pub(super) struct Party {
    pub(super) players: Vec<Player>,
    pub(super) asking: Asking,
    pub(super) manner: Manner,
}

#[derive(Debug, PartialEq)]
pub(super) struct Player {
    pub(super) name: String,
    pub(super) plan: Plan,
    /// Seeds its pauses and its smaller choices.
    pub(super) dice: u64,
}

/// How a party comes by its seats.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Asking {
    Once,
    /// Three times at once.
    Impatiently,
    /// After its first player alone.
    PartlySeated,
    /// After each of its halves.
    Scattered,
    /// At once with two other parties: all but its first player, and all but its last.
    Overlapping,
}

/// What all of a party's requests have in common.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Manner {
    pub(super) has_id: bool,
    /// Whether it waits a moment for a room.
    pub(super) waits: bool,
    /// Whether it would rather open a room than join one. That leaves seats for its later players.
    pub(super) prefers_new_room: bool,
}

/// Unless it says otherwise, a player rushes to the door as soon as it has its ticket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Plan {
    Plays,
    /// For longer than a hold lasts.
    PlaysLong,
    /// It tries its ticket only once the seat has expired.
    NoShow,
    /// It arrives just as the hold ends.
    LastMoment,
    /// It asks again, and arrives after the first hold would have ended.
    Dawdles,
    /// It drops, and is back within the grace period or just at its end.
    Returns,
    /// It loses its ticket, and asks again.
    Crashes,
    /// It drops until the seat has expired, and then asks for a new one.
    ReturnsLate,
    /// It leaves, and asks for a new seat at once.
    PlaysAgain,
    /// It tries wrong tickets and a wrong door first.
    Cheats,
}

const PLANS: [Plan; 12] = {
    use Plan::*;
    [Plays, Plays, Plays, PlaysLong, NoShow, LastMoment, Dawdles, Returns, Crashes, ReturnsLate, PlaysAgain, Cheats]
};
const ASKINGS: [Asking; 6] = {
    use Asking::*;
    [Once, Once, Impatiently, PartlySeated, Scattered, Overlapping]
};

/// No end of them, and no name twice.
pub(super) fn parties(seed: u64) -> impl Iterator<Item = Party> {
    let mut rng = Rng::with_seed(seed);
    // Plans are dealt like cards, so that even a short run has each.
    let mut deck = Vec::new();
    let mut number = 0;
    std::iter::repeat_with(move || {
        let size = rng.usize(1..=SIZE);
        let mut players = Vec::new();
        for _ in 0..size {
            if deck.is_empty() {
                deck.extend(PLANS);
                rng.shuffle(&mut deck);
            }
            number += 1;
            players.push(Player { name: name(number, &mut rng), plan: deck.pop().unwrap(), dice: rng.u64(..) });
        }
        // The others take more than one player.
        let asking = ASKINGS[rng.usize(..if size == 1 { 3 } else { ASKINGS.len() })];
        let prefers_new_room = asking == Asking::PartlySeated && rng.u8(0..4) > 0;
        Party { players, asking, manner: Manner { has_id: rng.bool(), waits: rng.u8(0..4) == 0, prefers_new_room } }
    })
}

/// Many hold what some format takes for a separator.
fn name(number: usize, rng: &mut Rng) -> String {
    match rng.u8(0..10) {
        0 => format!("steam:{number}"),
        1 => format!("p{number}; EXIT"),
        2 => format!(" p {number} "),
        3 => format!("\"zoë\\{number}\",/~"),
        4 => format!("{number:x>128}"),
        _ => number.to_string(),
    }
}

#[test]
fn a_seed_always_gives_the_same_parties_and_the_next_gives_others() {
    assert!(parties(7).take(50).eq(parties(7).take(50)));
    assert!(parties(7).take(50).ne(parties(8).take(50)));
}
