//! Runs a game for each Pod, and removes the Pods that are being deleted.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
use regatta_simulation::Context;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{cluster::Middleware, game::Game};

const SYNC_INTERVAL: Duration = Duration::from_millis(200);

pub(crate) fn start<Play: Future<Output = ()> + Send + 'static>(
    context: &Context,
    play: impl Fn(Game) -> Play + Send + 'static,
) {
    start_behind(context, |kube| kube, play);
}

pub(crate) fn start_behind<Play>(
    context: &Context,
    middleware: Middleware,
    play: impl Fn(Game) -> Play + Send + 'static,
) where
    Play: Future<Output = ()> + Send + 'static,
{
    let context = context.named("kubelet");
    tokio::spawn(async move {
        let mut running = BTreeMap::new();
        loop {
            let pods = context.state(|state| state.list::<Pod>());
            let (deleted, live): (Vec<_>, Vec<_>) =
                pods.iter().partition(|pod| pod.metadata.deletion_timestamp.is_some());
            running.retain(|uid, _| live.iter().any(|pod| pod.uid() == *uid));
            for pod in live {
                running.entry(pod.uid()).or_insert_with(|| {
                    let (game, killed) = (Game::start(&context, pod.name_any(), middleware), CancellationToken::new());
                    tokio::spawn(killed.clone().run_until_cancelled_owned(play(game.clone())));
                    (game, killed.drop_guard())
                });
            }
            for pod in deleted {
                let same = Preconditions { uid: pod.uid(), resource_version: None };
                // It may be gone already.
                _ = context
                    .api::<Pod>()
                    .delete(&pod.name_any(), &DeleteParams::default().grace_period(0).preconditions(same))
                    .await;
            }
            sleep(SYNC_INTERVAL).await;
        }
    });
}
