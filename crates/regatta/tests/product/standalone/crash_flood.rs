//! Games crash as fast as the machine starts them, and what is kept of them must stay within its bounds.
//!
//! `REGATTA_CRASHES` sets their number.

use std::{collections::BTreeMap, env, fs, pin::pin, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{
    Api, ResourceExt,
    api::{WatchEvent, WatchParams},
};
use regatta_api::{GameServer, GameServerRecord, GameServerState};
use regatta_apiserver::wait::until;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{churn::usage::bytes, script};
use crate::{daemon::Daemon, terminal::Terminal, world::World};

/// Servers with no Fleet never back off. Those of one namespace share a Fleet's bound.
const NAMESPACES: usize = 12;
const AT_ONCE: usize = 16;
/// Without a bound, 10,000 such logs would take more than the data folder may.
const GAME: &str = r#"printf '%080000d\n' 0; echo "Error: $HOSTNAME has crashed"; exit 1"#;
const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);

const MAX_RECORDS_PER_FLEET: usize = 100;
const MAX_RECORDS: usize = 1000;
/// Written since the last pruning.
const MAX_EXTRA_RECORDS: usize = 500 + AT_ONCE;
const MAX_LOGS_MIB: u64 = 512;
/// For the database, and the Pods of the moment.
const MAX_REST_MIB: u64 = 32;

#[derive(Debug)]
struct Usage {
    records: usize,
    most_records_of_a_fleet: usize,
    logs: usize,
    logs_mib: u64,
    rest_mib: u64,
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn records_logs_and_the_data_folder_stay_within_their_bounds() {
    let crashes = env::var("REGATTA_CRASHES").map_or(10_000, |crashes| crashes.parse().unwrap());
    let (mut daemon, world) = Daemon::started(&[]).await;
    let mut worlds = Vec::new();
    for number in 0..NAMESPACES {
        let namespace = format!("studio-{number}");
        let object = serde_json::from_value(json!({"metadata": {"name": namespace}})).unwrap();
        Api::<Namespace>::all(world.client.clone()).create(&Default::default(), &object).await.unwrap();
        worlds.push(World::new(world.client.clone(), &namespace, json!({})));
        crash(&worlds[number], "first".into()).await;
    }

    let start = Instant::now();
    // Half go to one namespace, which so meets its own bound before all meet theirs.
    let world_of = |number: usize| &worlds[if number.is_multiple_of(2) { 0 } else { number / 2 % NAMESPACES }];
    let flood = stream::iter(NAMESPACES..crashes)
        .for_each_concurrent(AT_ONCE, |number| crash(world_of(number), format!("game-{number}")));
    let sampling = async {
        loop {
            let usage = measure(&daemon, &world).await;
            println!("{:4} s: {usage:?}", start.elapsed().as_secs());
            assert!(usage.records <= MAX_RECORDS + MAX_EXTRA_RECORDS);
            assert!(usage.logs_mib <= MAX_LOGS_MIB && usage.rest_mib <= MAX_REST_MIB);
            sleep(SAMPLE_INTERVAL).await;
        }
    };
    tokio::select! {
        () = flood => println!("{crashes} crashes took {:.0?}", start.elapsed()),
        () = sampling => {}
    }

    let pods = Api::<Pod>::all(world.client.clone());
    until("the Pods are gone", async || pods.list(&Default::default()).await.unwrap().items.is_empty()).await;
    until("the records are pruned, and only their logs are left", async || {
        let Usage { records, most_records_of_a_fleet, logs, .. } = measure(&daemon, &world).await;
        records <= MAX_RECORDS && most_records_of_a_fleet <= MAX_RECORDS_PER_FLEET && logs <= records
    })
    .await;
    println!("at the end: {:?}", measure(&daemon, &world).await);

    daemon.stop(Signal::KILL).await;
    daemon.start(&[]).await;
    for world in &worlds {
        let terminal = Terminal::of(daemon.kubeconfig(), &world.namespace);
        assert!(terminal.ok("logs first").await.ends_with("Error: first has crashed\n"));
    }
}

/// It watches, since polling would cost the daemon more than the crash does.
async fn crash(world: &World, name: String) {
    let servers = world.api::<GameServer>();
    let version = world.create::<GameServer>(&name, script(GAME, json!({}))).await.resource_version().unwrap();
    let only_it = WatchParams::default().fields(&format!("metadata.name={name}"));
    let mut changes = pin!(servers.watch(&only_it, &version).await.unwrap());
    let has_crashed = |change: WatchEvent<GameServer>| match change {
        WatchEvent::Modified(server) => server.state() == GameServerState::Unhealthy,
        _ => false,
    };
    while !has_crashed(changes.next().await.expect("the game never crashed").unwrap()) {}
    servers.delete(&name, &Default::default()).await.unwrap();
}

async fn measure(daemon: &Daemon, world: &World) -> Usage {
    let records = Api::<GameServerRecord>::all(world.client.clone()).list_metadata(&Default::default()).await.unwrap();
    let mut by_namespace = BTreeMap::<_, usize>::new();
    for record in &records {
        *by_namespace.entry(record.namespace()).or_default() += 1;
    }
    let logs = daemon.path("data/node/logs");
    let log_bytes = bytes(&logs);
    Usage {
        records: records.items.len(),
        most_records_of_a_fleet: by_namespace.into_values().max().unwrap_or(0),
        logs: fs::read_dir(&logs).map_or(0, Iterator::count),
        logs_mib: log_bytes >> 20,
        rest_mib: bytes(&daemon.path("data")).saturating_sub(log_bytes) >> 20,
    }
}
