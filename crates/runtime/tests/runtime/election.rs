use std::time::Duration;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::api::Patch;
use regatta_apiserver::wait::until;
use regatta_runtime::{Cache, Client, Controller, Election, Error, Key, Leadership, Manager, ManagerError, Outcome};
use serde_json::json;
use tokio::{sync::oneshot, task::JoinHandle};

use crate::rig::{Journal, Rig, key, with_data};

struct Replica {
    leadership: Leadership,
    maps: Cache<ConfigMap>,
    /// The client of each run.
    runs: Journal<Client>,
    stop: oneshot::Sender<()>,
    ended: JoinHandle<Result<(), ManagerError>>,
}

fn replica(rig: &Rig, name: &str, lease_seconds: u64) -> Replica {
    let election = Election::new("default", "lock", name).contact(format!("{name}:443"));
    let mut manager = Manager::with_election(rig.client(), election.lease_duration(Duration::from_secs(lease_seconds)));
    let ((note, runs), (stop, stopped), maps) = (Journal::new(), oneshot::channel(), manager.cache());
    manager.add(Controller::new("test", &maps), move |_: Key, client: Client| {
        _ = note.send(client);
        async { Ok(Outcome::Done) }
    });
    Replica {
        leadership: manager.leadership(),
        maps,
        runs,
        stop,
        ended: tokio::spawn(manager.run(async { _ = stopped.await })),
    }
}

/// A leader and a standby that knows of it.
async fn pair(rig: &Rig, lease_seconds: u64) -> (Replica, Replica) {
    rig.create("a", json!({})).await;
    let mut first = replica(rig, "first", lease_seconds);
    first.runs.next().await;
    let second = replica(rig, "second", lease_seconds);
    until("the standby knows the leader", async || second.leadership.other_leader().as_deref() == Some("first:443"))
        .await;
    (first, second)
}

#[tokio::test]
async fn a_standby_keeps_warm_caches_and_takes_over_at_once_from_a_leader_that_stops() {
    let rig = Rig::new().await;
    // Far longer than the test waits for anything.
    let (first, mut second) = pair(&rig, 3600).await;
    until("the standby caches a", async || second.maps.get(&key("a")).is_some()).await;
    assert!(first.leadership.is_leader() && !second.leadership.is_leader() && second.runs.is_empty());

    drop(first.stop);
    first.ended.await.unwrap().unwrap();

    second.runs.next().await;
    assert!(!first.leadership.is_leader() && second.leadership.is_leader());
}

#[tokio::test]
async fn a_standby_takes_over_from_a_leader_that_died() {
    let rig = Rig::new().await;
    let (first, mut second) = pair(&rig, 3).await;

    first.ended.abort();

    second.runs.next().await;
    assert!(!first.leadership.is_leader());
}

#[tokio::test]
async fn a_leader_that_loses_its_lease_stops_and_can_no_longer_write() {
    let rig = Rig::new().await;
    let map = rig.create("a", json!({})).await;
    let mut leader = replica(&rig, "first", 3600);
    let client = leader.runs.next().await;

    let taken = Patch::Merge(json!({"spec": {"holderIdentity": "usurper"}}));
    rig.api::<Lease>().patch("lock", &Default::default(), &taken).await.unwrap();

    assert!(matches!(leader.ended.await.unwrap(), Err(ManagerError::LeaseLost)));
    assert!(matches!(client.patch(&map, with_data("late", "")).await, Err(Error::NotLeader)));
    assert!(matches!(client.delete(&map).await, Err(Error::NotLeader)));
    assert_eq!(rig.api::<Lease>().get("lock").await.unwrap().spec.unwrap().holder_identity.unwrap(), "usurper");
}

#[tokio::test]
async fn a_standby_runs_its_tasks_but_not_its_leader_tasks_until_the_leaders_have_ended() {
    let rig = Rig::new().await;
    let (note, mut journal) = Journal::new();
    let start = |name: &'static str| {
        let mut manager = Manager::with_election(rig.client(), Election::new("default", "lock", name));
        let ((stop, stopped), always, leading) = (oneshot::channel::<()>(), note.clone(), note.clone());
        manager.add_task("always", |_| async move { always.send((name, "runs")) });
        manager.add_leader_task("leading", |shutdown| async move {
            leading.send((name, "leads"))?;
            shutdown.requested().await;
            leading.send((name, "ends"))
        });
        let metrics = manager.metrics();
        tokio::spawn(manager.run(async { _ = stopped.await }));
        (stop, move || metrics.encode().contains(r#"leader_election_master_status{name="lock"} 1"#))
    };

    let (stop_first, first_leads) = start("first");
    assert_eq!([journal.next().await, journal.next().await], [("first", "runs"), ("first", "leads")]);
    let (_stop_second, second_leads) = start("second");
    assert_eq!((journal.next().await, first_leads(), second_leads()), (("second", "runs"), true, false));

    drop(stop_first);
    assert_eq!([journal.next().await, journal.next().await], [("first", "ends"), ("second", "leads")]);
}
