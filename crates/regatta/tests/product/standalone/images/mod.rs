//! Pulling and storing images, from a real registry, as root and as an ordinary user.

mod containers {
    mod failures;
    mod pulls;
}

use k8s_openapi::api::core::v1::Pod;
use regatta_apiserver::wait::eventually;
use serde_json::{Value, json};

use crate::{
    daemon::Daemon,
    world::{World, merged},
};

/// Starts a Pod that runs its image once, with the pull Secret `login`. `changes` is merged into its container.
async fn create_pod(world: &World, name: &str, image: &str, changes: Value) {
    let container = merged(json!({"name": "main", "image": image}), changes);
    let spec = json!({"containers": [container], "restartPolicy": "Never", "imagePullSecrets": [{"name": "login"}]});
    world.create::<Pod>(name, spec).await;
}

async fn delete_pod(world: &World, name: &str) {
    world.api::<Pod>().delete(name, &Default::default()).await.unwrap();
    world.gone::<Pod>(name).await;
}

/// Waits until the Pod has run, and gives its output. Or else gives `REASON: MESSAGE` of why it cannot start.
async fn outcome(world: &World, name: &str) -> Result<String, String> {
    eventually(&format!("{name} has run, or cannot"), async || {
        let status = world.get::<Pod>(name).await.status?;
        if matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")) {
            return Some(Ok(world.logs(name, "main").await));
        }
        let waiting = status.container_statuses?.pop()?.state?.waiting?;
        let reason = waiting.reason.filter(|reason| reason != "ContainerCreating")?;
        Some(Err(format!("{reason}: {}", waiting.message?)))
    })
    .await
}

async fn run(world: &World, name: &str, image: &str, changes: Value) -> Result<String, String> {
    create_pod(world, name, image, changes).await;
    outcome(world, name).await
}

#[track_caller]
fn assert_refused(outcome: Result<String, String>, phrases: &[&str]) {
    let refusal = outcome.unwrap_err();
    assert!(phrases.iter().all(|phrase| refusal.contains(phrase)), "{refusal}");
}

#[tokio::test]
async fn an_image_that_needs_no_pull_to_be_refused_says_why() {
    let (daemon, world) = Daemon::started(&[]).await;

    let invalid = run(&world, "invalid", "localhost/Game", json!({"command": ["sh"]})).await;
    assert_refused(invalid, &["InvalidImageName", "lowercase", "`image: local`"]);
    let absent = run(&world, "absent", "localhost/game:1", json!({"imagePullPolicy": "Never"})).await;
    assert_refused(absent, &["ErrImageNeverPull", "localhost/game:1"]);

    assert!(!daemon.path("data/node/images").exists());
}
