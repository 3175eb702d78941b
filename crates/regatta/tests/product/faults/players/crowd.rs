//! Many players on a real `regatta up`, through rollouts and `kill -9`. `REGATTA_PLAYERS` says how many.

use std::{env, ops::RangeInclusive, time::Duration};

use regatta_api::Fleet;
use regatta_apiserver::wait::{self, until};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{
    Players, TABLES,
    check::{COMMON_EVENTS, RARE_EVENTS, Verdict},
};
use crate::{
    daemon::Daemon,
    faults::{
        history::{Entry, History, Leaders},
        race::Span,
        request::BUILD,
        seeds,
    },
};

const USUAL_PLAYERS: usize = 200;
/// A longer run has more, one for each 200 players.
const ROOMS: RangeInclusive<usize> = 20..=50;
/// There is a rollout or a kill after so many players, or four times in a shorter run.
const MAX_PLAYERS_PER_STEP: usize = 250;
/// Of every third kill. SDK servers then answer by themselves.
const OUTAGE: Duration = Duration::from_secs(4);

#[tokio::test]
async fn players_keep_their_seats_through_closing_rooms_rollouts_and_kills() {
    let wanted = env::var("REGATTA_PLAYERS").map_or(USUAL_PLAYERS, |text| text.parse().expect("a number of players"));
    let mut daemon = Daemon::new();
    // One client serves throughout, so requests also reach a daemon that is still starting.
    let api_port = daemon.ports.end().to_string();
    let flags = ["--api-port", &api_port];
    let world = daemon.start(&flags).await;
    let history = History::default();
    history.record(Entry::Note("The daemon is up".into()));
    let rooms = (wanted / 200).clamp(*ROOMS.start(), *ROOMS.end());
    let players = Players::new(world.clone(), history.clone(), seeds::chosen(0..1).start, rooms);
    // A busy test machine must not pass for a game that hangs.
    players.open(world.demo_spec(json!({"health": {"failureThreshold": 12}}))).await;

    let trouble = async {
        let per_step = (wanted / 5).clamp(1, MAX_PLAYERS_PER_STEP);
        for (step, seated) in (per_step..wanted).step_by(per_step).enumerate() {
            have_seats(&players, seated).await;
            if step % 2 == 0 {
                let template = json!({"metadata": {"labels": {BUILD: (step + 1).to_string()}}});
                world.patch::<Fleet>(TABLES, json!({"spec": {"template": template}})).await;
                history.record(Entry::RollingOut);
            } else {
                let began = history.elapsed();
                history.record(Entry::Injecting { fault: "kill -9".into(), leaders: Leaders::One });
                daemon.stop(Signal::KILL).await;
                sleep(if step % 6 == 5 { OUTAGE } else { Duration::ZERO }).await;
                daemon.start(&flags).await;
                players.note_fault("kill -9".into(), Span { began, ended: history.elapsed() }, Leaders::One, true);
            }
        }
        have_seats(&players, wanted).await;
        // A run that has yet to see something plays on, so that chance fails no test.
        until("each kind of event has been seen", async || {
            let tally = Verdict::of(&players.record.lock()).tally;
            COMMON_EVENTS.iter().chain(RARE_EVENTS).all(|event| tally.contains_key(event))
        })
        .await;
        players.send_home();
    };
    // A party lasts as long as its slowest player, so this many keep the rooms nearly full.
    tokio::join!(players.play(rooms * 7 / 4), trouble);

    players.judge();
    let entries = history.entries();
    let count = |test: fn(&Entry) -> bool| entries.iter().filter(|entry| test(entry)).count();
    let rollouts = count(|entry| matches!(entry, Entry::RollingOut));
    let kills = count(|entry| matches!(entry, Entry::Injecting { .. }));
    println!("{rollouts} rollouts and {kills} kills in {:.1} s", history.elapsed().as_secs_f64());
    if let Some(Entry::Played(tally)) = entries.last() {
        tally.iter().for_each(|(what, count)| println!("{count:7}  {what}"));
    }
    assert_eq!(count(|entry| matches!(entry, Entry::Breach(_))), 0, "{history}");
}

async fn have_seats(players: &Players, count: usize) {
    let mut seated = players.seated.subscribe();
    let reached = timeout(wait::TIMEOUT, seated.wait_for(|seated| *seated >= count)).await.is_ok();
    assert!(reached, "gave up waiting until {count} players have had seats");
}
