//! A game reserves its server just as a matchmaker asks for it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use regatta_sidecar::proto;
use regatta_simulation::Simulation;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::{
    cluster::{Replicas, create_fleet, pause},
    kubelet,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Answer {
    OnceStored,
    /// Before it is known whether the server is still free.
    AtOnce,
}

#[test]
fn a_game_and_a_matchmaker_never_both_get_the_server() {
    simulation(Answer::OnceStored).seeds(0..10).check();
}

pub(crate) fn simulation(answer: Answer) -> Simulation<'static> {
    Simulation::new(move |world| {
        let replicas = Replicas::install(world, &["regatta"], |kube| kube);
        let winners = Arc::new(AtomicUsize::new(0));
        let win = move |context: &regatta_simulation::Context| {
            context.note("has the server");
            assert_eq!(winners.fetch_add(1, Ordering::Relaxed), 0, "the server was given twice");
        };
        world.workload(async move |context| {
            // The allocator answers by then.
            let start = Instant::now() + Duration::from_secs(7);
            let game_wins = win.clone();
            kubelet::start(&context, move |game| {
                let win = game_wins.clone();
                async move {
                    game.become_ready().await;
                    sleep_until(start).await;
                    pause(&mut game.context.rng(), 100).await;
                    let mut sdk = game.sdk();
                    let reserved = tokio::spawn(async move { sdk.reserve(proto::Duration { seconds: 0 }).await });
                    if answer == Answer::AtOnce || reserved.await.unwrap().is_ok() {
                        win(&game.context);
                    }
                }
            });
            create_fleet(&context, 1, json!({})).await?;
            let context = context.named("matchmaker");
            sleep_until(start).await;
            pause(&mut context.rng(), 100).await;
            if replicas.allocate(&json!({})).await.is_some() {
                win(&context);
            }
            Ok(())
        });
    })
    .without_comparison()
}
