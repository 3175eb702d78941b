//! The API server and Regatta's replicas, and a matchmaker's way to them.

use std::{future::ready, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Node;
use kube::{Api, api::Patch};
use parking_lot::Mutex;
use regatta_api::{Fleet, allocation::GameServerAllocationStatus, keys};
use regatta_apiserver::Review;
use regatta_orchestrator::{AllocationRequest, AllocationResult, Allocator, Settings, admission};
use regatta_runtime::{Election, Manager};
use regatta_simulation::{BoxError, Context, Simulation, World};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) const FLEET: &str = "arena";
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Wraps the client of a replica or an SDK server, to plant a bug.
pub(crate) type Middleware = fn(kube::Client) -> kube::Client;

/// The replicas that are running. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Replicas(Arc<Mutex<Vec<Replica>>>);

#[derive(Clone)]
struct Replica {
    allocator: Allocator,
    dead: CancellationToken,
}

/// The workloads are random, so each run has an end state of its own.
pub(crate) fn simulate(setup: impl Fn(&mut World) + 'static) -> Simulation<'static> {
    Simulation::new(setup).crds(regatta_api::crds()).without_comparison().settle_timeout(Duration::from_secs(30))
}

impl Replicas {
    pub(crate) fn install(world: &mut World, names: &[&'static str], middleware: Middleware) -> Self {
        world.api(|api| {
            admission::rules().into_iter().fold(api, |api, rules| {
                let api = api.mutate(&rules.group, &rules.plural, move |mut review: Review| {
                    review.object =
                        (rules.mutate)(&review.object, review.old_object.as_deref()).map_or(review.object, Into::into);
                    ready(Ok(review))
                });
                api.validate(&rules.group, &rules.plural, move |review: Review| {
                    ready((rules.validate)(&review.object, review.old_object.as_deref()).map(|_| review))
                })
            })
        });
        let replicas = Self::default();
        for &name in names {
            let replicas = replicas.clone();
            world.process(name, move |kube| replicas.clone().run(middleware(kube), name));
        }
        replicas
    }

    async fn run(self, kube: kube::Client, name: &str) -> Result<(), BoxError> {
        let mut manager = Manager::with_election(kube, Election::new("default", "regatta", name));
        let settings = Settings { may_follow_outage: true, min_ready: Duration::from_secs(2), ..Settings::default() };
        let allocator = regatta_orchestrator::install(&mut manager, settings);
        let dead = CancellationToken::new();
        let _die_on_drop = dead.clone().drop_guard();
        self.0.lock().push(Replica { allocator, dead });
        Ok(manager.run(std::future::pending()).await?)
    }

    /// Asks any replica once. `None` if there is none, or it dies meanwhile.
    pub(crate) async fn ask(&self, spec: &Value) -> Option<AllocationResult> {
        let request = AllocationRequest::parse("default", json!({"spec": spec})).unwrap().request;
        let Replica { allocator, dead } = {
            let mut replicas = self.0.lock();
            replicas.retain(|replica| !replica.dead.is_cancelled());
            fastrand::choice(replicas.iter())?.clone()
        };
        dead.run_until_cancelled(allocator.allocate(request.into())).await
    }

    /// Asks until the outcome is known. `None` if no server matches.
    pub(crate) async fn allocate(&self, spec: &Value) -> Option<GameServerAllocationStatus> {
        loop {
            match self.ask(spec).await {
                Some(Ok(response)) => return Some(response.status).filter(|it| !it.game_server_name.is_empty()),
                Some(Err(refusal)) => assert!(refusal.code >= 500, "{refusal}"),
                None => {}
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Asks until it gets a server. It gives up long after any fault has ended.
    pub(crate) async fn insist(&self, spec: &Value) -> Result<GameServerAllocationStatus, BoxError> {
        let attempts = async {
            loop {
                match self.allocate(spec).await {
                    Some(granted) => return granted,
                    None => sleep(RETRY_INTERVAL).await,
                }
            }
        };
        tokio::time::timeout(Duration::from_mins(10), attempts)
            .await
            .map_err(|_| format!("no server for {spec}").into())
    }
}

pub(crate) fn with_id(mut spec: Value, id: impl ToString) -> Value {
    spec["metadata"]["annotations"][keys::REQUEST_ID] = id.to_string().into();
    spec
}

/// Makes a node, and a Fleet of build 1 with `changes` merged in.
pub(crate) async fn create_fleet(context: &Context, replicas: usize, changes: Value) -> Result<(), BoxError> {
    let node =
        json!({"metadata": {"name": "n1"}, "status": {"addresses": [{"type": "ExternalIP", "address": "192.0.2.1"}]}});
    Api::<Node>::all(context.client()).create(&Default::default(), &serde_json::from_value(node)?).await?;

    // A Pod that names its node needs no scheduler.
    let pod = json!({"spec": {"nodeName": "n1", "containers": [{"name": "game", "image": "game"}]}});
    let server = json!({"health": {"disabled": true}, "ports": [{"containerPort": 7654}], "template": pod});
    let template = json!({"metadata": {"labels": {"build": "1"}}, "spec": server});
    let mut fleet = json!({"metadata": {"name": FLEET}, "spec": {"replicas": replicas, "template": template}});
    json_patch::merge(&mut fleet, &changes);
    context.api::<Fleet>().create(&Default::default(), &serde_json::from_value(fleet)?).await?;
    Ok(())
}

pub(crate) async fn patch_fleet(context: &Context, spec: Value) -> Result<(), BoxError> {
    context.api::<Fleet>().patch(FLEET, &Default::default(), &Patch::Merge(json!({"spec": spec}))).await?;
    Ok(())
}

/// Sleeps for up to so many milliseconds.
pub(crate) async fn pause(rng: &mut fastrand::Rng, most: u64) {
    sleep(Duration::from_millis(rng.u64(..=most))).await;
}
