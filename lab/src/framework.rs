//! Regatta's framework beside kube-runtime's `Controller`, with one reconciler that reads its object.

use std::{
    convert::Infallible,
    future::{pending, ready},
    hint::black_box,
    sync::Arc,
    time::Instant,
};

use anyhow::ensure;
use clap::ValueEnum;
use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    runtime::{self, controller::Action},
};
use regatta_bench::Timing;
use regatta_runtime::{Client, Controller, Key, Manager, Outcome};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{
    canned::{self, Kind},
    processes::Process,
};

const GROUP: &str = "group";
const GROUP_SIZE: usize = 10;
const LOOKUPS: usize = 200;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Framework {
    Regatta,
    Kube,
}

/// Finds the objects of one group.
type Lookup = Box<dyn Fn(&str) -> Vec<Arc<ConfigMap>>>;

pub(crate) async fn run(framework: Framework, objects: usize) -> anyhow::Result<Value> {
    let api = canned::client(vec![Kind { plural: "configmaps", count: objects, make: Box::new(object) }]);
    let start = Instant::now();
    let runs = Arc::new(Semaphore::new(0));
    let lookup = match framework {
        Framework::Regatta => ours(api, runs.clone()),
        Framework::Kube => kubes(api, runs.clone()),
    };
    runs.acquire_many(objects.try_into()?).await?.forget();
    let seconds = start.elapsed().as_secs_f64();
    let peak_mb = Process::own().peak_mb()?;

    let start = Instant::now();
    let mut times = Vec::new();
    for _ in 0..LOOKUPS {
        let group = fastrand::usize(..objects / GROUP_SIZE).to_string();
        let start = Instant::now();
        ensure!(lookup(&group).len() == GROUP_SIZE, "group {group} is incomplete");
        times.push(start.elapsed());
    }
    Ok(json!({"seconds": seconds, "peak_mb": peak_mb, "lookup": Timing::of(times, start.elapsed())}))
}

fn object(number: usize) -> Value {
    let mut metadata = canned::metadata(number);
    metadata["labels"] = json!({GROUP: (number / GROUP_SIZE).to_string()});
    json!({"metadata": metadata, "data": {"greeting": "hello"}})
}

fn ours(api: kube::Client, runs: Arc<Semaphore>) -> Lookup {
    let mut manager = Manager::new(api);
    let maps = manager.cache::<ConfigMap>();
    let by_group = maps.index(|map| map.labels().get(GROUP).cloned());
    manager.add(Controller::new("lab", &maps), move |key: Key, _: Client| {
        black_box(maps.get(&key));
        runs.add_permits(1);
        ready(Ok(Outcome::Done))
    });
    tokio::spawn(manager.run(pending()));
    Box::new(move |group| by_group.get(group))
}

fn kubes(api: kube::Client, runs: Arc<Semaphore>) -> Lookup {
    let controller = runtime::Controller::new(Api::<ConfigMap>::all(api), Default::default());
    let store = controller.store();
    let reconcile = |map, runs: Arc<Semaphore>| {
        black_box(map);
        runs.add_permits(1);
        ready(Ok::<_, Infallible>(Action::await_change()))
    };
    tokio::spawn(controller.run(reconcile, |_, _, _| Action::await_change(), runs).count());
    Box::new(move |group| store.state().into_iter().filter(|map| map.labels()[GROUP] == group).collect())
}
