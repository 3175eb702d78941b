use std::{future::pending, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::Status;
use regatta_apiserver::Verb;
use regatta_runtime::{Client, Controller, Key, Manager, ManagerError, Outcome};
use serde_json::json;
use tokio::sync::Notify;

use crate::rig::{Journal, Rig, key, note_runs, with_data};

/// Runs a manager that is told to stop while `finish` is in progress on the object `a`.
async fn stop_during<Finish>(
    mut manager: Manager,
    finish: fn(Client, Arc<ConfigMap>) -> Finish,
) -> Result<(), ManagerError>
where
    Finish: Future<Output = ()> + Send + 'static,
{
    let (started, stopping, maps) = (Arc::new(Notify::new()), Arc::new(Notify::new()), manager.cache::<ConfigMap>());
    let (has_started, is_stopping) = (started.clone(), stopping.clone());
    manager.add_task("witness", |shutdown| async move {
        shutdown.requested().await;
        stopping.notify_one();
        Ok::<_, &str>(())
    });
    manager.add(Controller::new("test", &maps), move |key: Key, client: Client| {
        started.notify_one();
        let (is_stopping, map) = (is_stopping.clone(), maps.get(&key).unwrap());
        async move {
            is_stopping.notified().await;
            finish(client, map).await;
            Ok(Outcome::Done)
        }
    });
    manager.run(has_started.notified()).await
}

#[tokio::test]
async fn a_run_in_progress_finishes_before_the_manager_does() {
    let rig = Rig::new().await;
    rig.create("a", json!({})).await;

    let finish =
        |client: Client, map: Arc<ConfigMap>| async move { _ = client.patch(&*map, with_data("finished", "")).await };
    stop_during(rig.manager(), finish).await.unwrap();

    let stored = rig.manager().client("test").get_live::<ConfigMap>(&key("a")).await.unwrap().unwrap();
    assert!(stored.data.unwrap().contains_key("finished"));
}

#[tokio::test]
async fn a_run_that_hangs_is_dropped_at_the_deadline() {
    let rig = Rig::new().await;
    rig.create("a", json!({})).await;
    let stopped = stop_during(rig.manager().drain_timeout(Duration::from_millis(10)), |_, _| pending()).await;
    assert!(matches!(stopped, Err(ManagerError::Drain(_))), "{stopped:?}");
}

#[tokio::test]
async fn a_task_that_fails_stops_the_manager_and_is_named() {
    let rig = Rig::new().await;
    let mut manager = rig.manager();
    manager.add_task("exporter", |_| async { Err("the port is taken") });
    assert_eq!(manager.run(pending()).await.unwrap_err().to_string(), "exporter failed: the port is taken");
}

#[tokio::test]
async fn a_task_that_fails_does_not_cut_the_others_drain_short() {
    let rig = Rig::new().await;
    let (mut manager, (note, mut drained)) = (rig.manager(), Journal::new());
    manager.add_leader_task("first", |_| async { Err("at once") });
    manager.add_task("second", |shutdown| async move {
        shutdown.requested().await;
        Err("while draining")
    });
    manager.add_leader_task("slow", |shutdown| async move {
        shutdown.requested().await;
        tokio::time::sleep(Duration::from_secs(5)).await;
        note.send(())
    });
    tokio::time::pause();

    assert!(manager.run(pending()).await.is_err());
    drained.next().await;
}

#[tokio::test]
async fn two_controllers_may_not_share_a_name() {
    let rig = Rig::new().await;
    let mut manager = rig.manager();
    for _ in 0..2 {
        let controller = Controller::new("twin", &manager.cache::<ConfigMap>());
        note_runs(&mut manager, controller);
    }
    assert_eq!(manager.run(pending()).await.unwrap_err().to_string(), r#"two controllers are named "twin""#);
}

#[tokio::test]
async fn a_cache_that_cannot_fill_is_named_with_its_cause() {
    let rig = Rig::new().await;
    let forbidden = Status::failure(r#"cannot list resource "configmaps""#, "Forbidden").with_code(403);
    rig.faults.requests::<ConfigMap>(Verb::List).fail_with(1000, forbidden);
    let mut manager = rig.manager().sync_timeout(Duration::from_secs(7));
    manager.cache::<ConfigMap>();
    tokio::time::pause();
    let began = tokio::time::Instant::now();

    let message = manager.run(pending()).await.unwrap_err().to_string();

    assert_eq!(began.elapsed().as_secs(), 7);
    assert!(
        message.starts_with("the ConfigMap cache did not fill") && message.contains("cannot list resource"),
        "{message}"
    );
}
