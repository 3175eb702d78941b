//! A game reserves its server just as a matchmaker asks for it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use regatta_sidecar::proto;
use regatta_simulation::{Context, Simulation};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::{
    cluster::{Middleware, Replicas, create_fleet, pause, simulate},
    kubelet,
};

#[test]
fn a_game_and_a_matchmaker_never_both_get_the_server() {
    simulation(|kube| kube).seeds(0..10).check();
}

pub(crate) fn simulation(sidecar_middleware: Middleware) -> Simulation<'static> {
    simulate(move |world| {
        let replicas = Replicas::install(world, &["regatta"], |kube| kube);
        let taken = Arc::new(Mutex::new(BTreeSet::new()));
        let win = move |context: &Context, server: String| {
            context.note(format!("has {server}"));
            assert!(taken.lock().insert(server), "the server was given twice");
        };
        world.workload(async move |context| {
            // The allocator answers by then.
            let start = Instant::now() + Duration::from_secs(7);
            let game_wins = win.clone();
            kubelet::start_behind(&context, sidecar_middleware, move |game| {
                let win = game_wins.clone();
                async move {
                    game.become_ready().await;
                    sleep_until(start).await;
                    pause(&mut game.context.rng(), 15).await;
                    if game.sdk().reserve(proto::Duration { seconds: 0 }).await.is_ok() {
                        win(&game.context, game.name);
                    }
                }
            });
            create_fleet(&context, 1, json!({})).await?;
            let context = context.named("matchmaker");
            sleep_until(start).await;
            pause(&mut context.rng(), 10).await;
            if let Some(granted) = replicas.allocate(&json!({})).await {
                win(&context, granted.game_server_name);
            }
            Ok(())
        });
    })
}
