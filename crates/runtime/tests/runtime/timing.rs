//! On a paused clock.

use std::{future::pending, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::{Expression, Status};
use regatta_apiserver::Verb;
use regatta_runtime::{Client, Controller, Error, Key, Metrics, Outcome, Predicate, ReconcileError, Scope, Source};
use serde_json::json;
use tokio::time::{Instant, pause, sleep};

use crate::rig::{Journal, Rig, key, note_runs, start};

const SECOND: Duration = Duration::from_secs(1);

/// The second at which each of the first runs starts, for these keys, and the metrics by then.
async fn seconds<Run: Future<Output = Result<Outcome, ReconcileError>> + Send + 'static>(
    names: &'static [&str],
    runs: usize,
    configure: fn(Controller<ConfigMap>) -> Controller<ConfigMap>,
    run: fn(Key) -> Run,
) -> (Vec<u64>, Metrics) {
    let rig = Rig::new().await;
    let (mut manager, (note, mut starts)) = (rig.manager(), Journal::new());
    let controller = Controller::new("test", Source::stream(stream::empty()));
    pause();
    let (began, metrics) = (Instant::now(), manager.metrics());
    manager.add(
        configure(controller.triggered_by(stream::iter(names).map(|name| key(name)))),
        move |key: Key, _: Client| {
            _ = note.send(began.elapsed().as_secs());
            run(key)
        },
    );
    start(manager);
    let mut seconds = Vec::new();
    while seconds.len() < runs {
        seconds.push(starts.next().await);
    }
    (seconds, metrics)
}

fn assert_shows(metrics: &Metrics, lines: &[&str]) {
    let text = metrics.encode();
    lines.iter().for_each(|line| assert!(text.lines().any(|shown| shown.starts_with(line)), "{line} in\n{text}"));
}

#[tokio::test]
async fn a_requeue_comes_after_its_delay() {
    let (seconds, metrics) = seconds(&["a"], 3, |it| it, |_| async { Ok(Outcome::RequeueAfter(7 * SECOND)) }).await;
    assert_eq!(seconds, [0, 7, 14]);
    assert_shows(&metrics, &[r#"controller_runtime_reconcile_total{controller="test",result="requeue_after"} 3"#]);
}

#[tokio::test]
async fn a_full_disk_is_retried_at_a_steady_pace() {
    let full = |_| async { Err(Error::Refused(Status::failure("full", "").with_code(507).boxed()).into()) };
    assert_eq!(seconds(&["a"], 4, |it| it, full).await.0, [0, 3, 6, 9]);
}

#[tokio::test]
async fn the_backoff_can_be_set() {
    let (seconds, metrics) =
        seconds(&["a"], 5, |it| it.backoff(SECOND, 4 * SECOND), |_| async { Err("no".into()) }).await;
    assert_eq!(seconds, [0, 1, 3, 7, 11]);
    let lines = [
        r#"controller_runtime_reconcile_errors_total{controller="test"} 5"#,
        r#"controller_runtime_reconcile_time_seconds_count{controller="test"} 5"#,
        r#"workqueue_retries_total{name="test",controller="test"} 5"#,
        r#"workqueue_adds_total{name="test",controller="test"} 5"#,
    ];
    assert_shows(&metrics, &lines);
}

#[tokio::test]
async fn the_rate_of_retries_can_be_set() {
    let (seconds, _) = seconds(&["a", "b", "c"], 6, |it| it.retry_rate(1, 1), |_| async { Err("no".into()) }).await;
    assert_eq!(seconds, [0, 0, 0, 0, 1, 2]);
}

#[tokio::test]
async fn workers_run_side_by_side_and_the_queue_shows_the_rest() {
    let run = |_| async {
        sleep(10 * SECOND).await;
        Ok(Outcome::Done)
    };
    let (seconds, metrics) = seconds(&["a", "b", "c", "d", "e"], 4, |it| it.workers(2), run).await;
    assert_eq!(seconds, [0, 0, 10, 10]);
    sleep(3 * SECOND).await;
    let lines = [
        r#"controller_runtime_max_concurrent_reconciles{controller="test"} 2"#,
        r#"controller_runtime_active_workers{controller="test"} 2"#,
        r#"workqueue_depth{name="test",controller="test"} 1"#,
        r#"workqueue_queue_duration_seconds_sum{name="test",controller="test"} 20"#,
        r#"workqueue_unfinished_work_seconds{name="test",controller="test"} 6"#,
        r#"workqueue_longest_running_processor_seconds{name="test",controller="test"} 3"#,
    ];
    assert_shows(&metrics, &lines);
}

#[tokio::test]
async fn a_run_that_hangs_is_dropped_at_its_timeout_and_retried() {
    let (seconds, metrics) = seconds(&["a"], 3, |it| it.timeout(5 * SECOND), |_| pending()).await;
    assert_eq!(seconds, [0, 5, 10]);
    assert_shows(&metrics, &[r#"controller_runtime_reconcile_timeouts_total{controller="test"} 2"#]);
}

#[tokio::test]
async fn a_resync_replays_the_cache_past_predicates_on_updates_and_lists_nothing() {
    let rig = Rig::new().await;
    rig.create("a", json!({})).await;
    let mut manager = rig.manager();
    let edited = manager.cache::<ConfigMap>().filter(Predicate::generation_changed());
    let mut runs = note_runs(&mut manager, Controller::new("test", edited).resync(20 * SECOND));
    start(manager);
    runs.next().await;
    pause();

    runs.next().await;
    let first = Instant::now();
    runs.next().await;

    assert_eq!((first.elapsed().as_secs(), rig.faults.requests::<ConfigMap>(Verb::List).count()), (20, 1));
}

#[tokio::test]
async fn a_conflict_is_no_error_but_a_panic_a_terminal_error_and_another_managers_field_are() {
    let run = |key: Key| async move {
        let conflict = |causes| {
            let status = json!({"code": 409, "reason": "Conflict", "details": {"causes": causes}});
            Err(Error::Refused(serde_json::from_value(status).unwrap()).into())
        };
        match key.name() {
            "race" => conflict(json!([])),
            "field" => conflict(json!([{"reason": "FieldManagerConflict"}])),
            "terminal" => Err(ReconcileError::terminal("no")),
            _ => panic!("on purpose"),
        }
    };
    let (_, metrics) = seconds(&["race", "field", "terminal", "panic"], 4, |it| it.backoff(SECOND, SECOND), run).await;
    let lines = [
        r#"controller_runtime_reconcile_total{controller="test",result="requeue"} 1"#,
        r#"controller_runtime_reconcile_errors_total{controller="test"} 3"#,
        r#"controller_runtime_terminal_reconcile_errors_total{controller="test"} 1"#,
        r#"controller_runtime_reconcile_panics_total{controller="test"} 1"#,
    ];
    assert_shows(&metrics, &lines);
}

#[tokio::test]
async fn a_key_waits_up_to_thirty_seconds_for_the_cache_to_lose_what_it_deleted_or_took_out_of_scope() {
    let rig = Rig::new().await;
    for name in ["deleted", "unlabelled", "writes-elsewhere"] {
        rig.create(name, json!({"metadata": {"labels": {"todo": ""}}})).await;
    }
    rig.faults.watches::<ConfigMap>().hold();
    let (mut manager, (note, mut runs)) = (rig.manager(), Journal::new());
    let maps = manager.scoped_cache::<ConfigMap>(Scope::all().labels(Expression::Exists("todo".into())));
    manager.add(Controller::new("test", &maps), move |key: Key, client: Client| {
        let (map, note) = (maps.get(&key).unwrap(), note.clone());
        async move {
            let outside = serde_json::from_value(json!({"metadata": {"generateName": "x-", "namespace": "default"}}));
            _ = match key.name() {
                "deleted" => client.delete(&*map).await,
                "unlabelled" => client.patch(&*map, json!({"metadata": {"labels": null}})).await.map(drop),
                _ => client.create::<ConfigMap>(outside?).await.map(drop),
            };
            _ = note.send(key.name().to_owned());
            Ok(Outcome::RequeueAfter(Duration::ZERO))
        }
    });
    start(manager);

    let mut seen = Vec::new();
    while seen.len() < 40 {
        seen.push(runs.next().await);
    }
    assert_eq!(seen.iter().filter(|name| *name != "writes-elsewhere").count(), 2);

    pause();
    tokio::time::advance(30 * SECOND).await;
    tokio::time::resume();
    while runs.next().await != "deleted" {}
}
