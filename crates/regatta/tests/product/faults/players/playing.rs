//! Acts out a party's plans. It judges nothing, and every player who got in leaves or drops in the end.

use std::{collections::BTreeMap, slice, time::Duration};

use fastrand::Rng;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::{
    Players,
    matchmaker::Seat,
    party::{Asking, Manner, Party, Plan, Player},
    record::{Command, GRACE, HOLD, Reply},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

impl Players {
    pub(super) async fn host(&self, party: Party) {
        let seats = self.seat(&party).await;
        join_all(party.players.iter().map(async |player| {
            let visitor = Visitor { players: self, name: &player.name, manner: party.manner };
            let seat = match seats.get(&player.name) {
                Some(seat) => Some(seat.clone()),
                None => visitor.ask().await,
            };
            if let Some(seat) = seat {
                self.seated.send_modify(|count| *count += 1);
                visitor.follow(player, &seat).await;
            }
        }))
        .await;
    }

    /// The seat that each player was last told of.
    async fn seat(&self, party: &Party) -> BTreeMap<String, Seat> {
        let names = Vec::from_iter(party.players.iter().map(|player| player.name.clone()));
        let all = &names[..];
        let (front, back) = all.split_at(all.len() / 2);
        let turns = match party.asking {
            Asking::Once => vec![vec![all]],
            Asking::Impatiently => vec![vec![all; 3]],
            Asking::PartlySeated => vec![vec![&all[..1]], vec![all]],
            Asking::Scattered => vec![vec![front, back], vec![all]],
            Asking::Overlapping => vec![vec![&all[1..], all, &all[..all.len() - 1]]],
        };
        let mut seats = BTreeMap::new();
        for at_once in turns {
            let answers = join_all(at_once.into_iter().map(|names| self.ask(names, party.manner))).await;
            seats.extend(answers.into_iter().flatten());
        }
        seats
    }
}

struct Visitor<'a> {
    players: &'a Players,
    name: &'a String,
    manner: Manner,
}

impl Visitor<'_> {
    async fn follow(&self, player: &Player, seat: &Seat) -> Option<()> {
        let dice = &mut Rng::with_seed(player.dice);
        let stay = Duration::from_millis(dice.u64(0..400));
        let jitter = Duration::from_millis(dice.u64(0..60));
        let just_about = |time: Duration| time - Duration::from_millis(40) + jitter;
        match player.plan {
            Plan::Plays => self.visit(seat, stay).await,
            Plan::PlaysLong => self.visit(seat, HOLD + stay).await,
            Plan::NoShow => {
                self.players.await_expiry(seat).await?;
                self.visit(seat, stay).await
            }
            Plan::LastMoment => {
                self.pause((seat.told + just_about(HOLD)).saturating_duration_since(Instant::now())).await;
                self.visit(seat, stay).await
            }
            Plan::Dawdles => {
                self.pause(HOLD / 2).await;
                let seat = self.ask().await?;
                self.pause(HOLD * 2 / 3).await;
                self.visit(&seat, stay).await
            }
            Plan::Returns => {
                self.enter(seat).await?;
                self.disconnect(seat).await;
                self.pause(if dice.u8(0..3) == 0 { just_about(GRACE) } else { stay }).await;
                self.visit(seat, stay).await
            }
            Plan::Crashes => {
                self.enter(seat).await?;
                // Or the game has yet to notice.
                if dice.bool() {
                    self.disconnect(seat).await;
                }
                let again = self.ask().await;
                if again.as_ref().is_none_or(|again| again.door.room != seat.door.room) {
                    self.leave(seat).await;
                }
                self.visit(&again?, stay).await
            }
            Plan::ReturnsLate => {
                self.enter(seat).await?;
                self.disconnect(seat).await;
                self.players.await_expiry(seat).await?;
                self.start_over(seat, stay).await
            }
            Plan::PlaysAgain => {
                self.visit(seat, stay).await?;
                self.start_over(seat, stay).await
            }
            Plan::Cheats => {
                self.cheat(seat, dice).await;
                self.visit(seat, stay).await
            }
        }
    }

    async fn ask(&self) -> Option<Seat> {
        self.players.ask(slice::from_ref(self.name), self.manner).await.remove(self.name)
    }

    async fn visit(&self, seat: &Seat, stay: Duration) -> Option<()> {
        self.enter(seat).await?;
        self.pause(stay).await;
        self.leave(seat).await;
        Some(())
    }

    /// The old ticket must not open the new seat, which is often in the same room.
    async fn start_over(&self, old: &Seat, stay: Duration) -> Option<()> {
        let new = self.ask().await?;
        if new.ticket != old.ticket {
            self.players.call(&old.door, Command::Join(old.ticket.clone())).await;
        }
        self.visit(&new, stay).await
    }

    async fn cheat(&self, Seat { door, ticket, .. }: &Seat, dice: &mut Rng) {
        let name = self.name;
        let secret = &ticket[..ticket.len() - name.len() - 1];
        let neighbours = self.players.seated_in(&door.room);
        let neighbour = neighbours.iter().find(|other| *other != name).map_or("nobody", String::as_str);
        let forgeries = [
            name.clone(),
            format!(":{name}"),
            format!("{}:{name}", "A".repeat(secret.len())),
            format!("{}:{name}", &secret[..secret.len() - 1]),
            format!("{secret}:{neighbour}"),
        ];
        self.players.call(door, Command::Join(dice.choice(forgeries).unwrap())).await;
        if let Some(other) = self.players.pick_door(dice).filter(|other| other.room != door.room) {
            self.players.call(&other, Command::Join(ticket.clone())).await;
        }
    }

    async fn enter(&self, seat: &Seat) -> Option<()> {
        (self.insist(seat, Command::Join(seat.ticket.clone())).await == Some(Reply::Yes)).then_some(())
    }

    async fn disconnect(&self, seat: &Seat) {
        self.insist(seat, Command::Drop(self.name.clone())).await;
    }

    /// The game then tries to close, as it would after its last player.
    async fn leave(&self, seat: &Seat) {
        self.insist(seat, Command::Leave(self.name.clone())).await;
        self.players.try_to_close(&seat.door).await;
    }

    async fn insist(&self, seat: &Seat, command: Command) -> Option<Reply> {
        let attempts = async {
            loop {
                match self.players.call(&seat.door, command.clone()).await {
                    Reply::Unavailable => sleep(RETRY_INTERVAL).await,
                    reply => return reply,
                }
            }
        };
        self.players.in_time(&format!("{} can answer {command:?}", seat.door.room), attempts).await
    }

    /// It ends early once the players are sent home.
    async fn pause(&self, time: Duration) {
        tokio::select! {
            () = sleep(time) => {}
            () = self.players.are_sent_home() => {}
        }
    }
}
