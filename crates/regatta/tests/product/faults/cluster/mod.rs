//! The stage on Kubernetes: a real control plane, two real replicas under the chart's account, and
//! simulated nodes. `cargo xtask e2e faults::cluster` starts the control plane and installs the chart.

mod fault;
mod nodes;
mod proxy;
mod replica;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use futures::future::select_all;
use http::StatusCode;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, ResourceExt,
    api::{Patch, PostParams},
    config::AuthInfo,
};
use parking_lot::Mutex;
use regatta_api::{GameServerAllocation, GameServerSet};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::Signal;
use serde_json::json;
use tokio::time::timeout;

use self::{
    fault::Fault,
    nodes::Nodes,
    proxy::{NetworkFault, Proxy},
    replica::Replica,
};
use super::{
    check::Audit,
    history::{Entry, History},
    seeds::for_seeds,
    stage::{Exit, Stage},
};
use crate::{
    cluster::{self, SYSTEM, Scratch, config, run},
    world::World,
};

const LEASE: &str = "agones-controller-lock";
const NODES: usize = 6;
/// So few that a Fleet spreads over several nodes.
const PODS_PER_NODE: usize = 4;
/// How long a freeze waits for an allocation to catch, and a handover for the standby to fall behind.
const TRIGGER_TIMEOUT: Duration = Duration::from_secs(4);

/// So many seeds have each fault twice, and must have met allocations in each of these ways.
const SEEDS_OF_A_PROOF: usize = 10;
const EXPECTED_EFFECTS: [&str; 5] = [
    "allocations by a replica that no longer held the Lease",
    "allocations refused with 429",
    "allocations refused with 500",
    "allocations that came late",
    "allocations whose reply was lost",
];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a control plane that has no node"]
async fn faults_on_kubernetes_lose_nothing() {
    let counts = FaultCounts::default();
    let seeds = for_seeds(0..1, 1, async |_, history| Kubernetes::start(history, &counts).await).await;
    println!("--- between the replicas and the API server ---");
    counts.0.lock().iter().for_each(|(what, count)| println!("{count:7}  {what}"));
    if seeds >= SEEDS_OF_A_PROOF {
        let missed = Vec::from_iter(EXPECTED_EFFECTS.iter().filter(|what| !counts.0.lock().contains_key(**what)));
        assert!(missed.is_empty(), "the run proves too little, since it had no {missed:?}");
    }
}

/// What the proxies did, over all seeds.
#[derive(Clone, Default)]
struct FaultCounts(Arc<Mutex<BTreeMap<String, usize>>>);

impl FaultCounts {
    fn count(&self, what: &str) {
        *self.0.lock().entry(what.into()).or_default() += 1;
    }
}

struct Kubernetes {
    world: World,
    replicas: [Replica; 2],
    /// Which of them led before the present fault.
    leader: Cell<usize>,
    nodes: Nodes,
    history: History,
    _namespace: Scratch,
}

impl Kubernetes {
    async fn start(history: History, counts: &FaultCounts) -> Self {
        // An earlier seed may have failed while it was away.
        control("start-api").await;
        let (namespace, world) = cluster::world().await;
        let notes = history.clone();
        let on_stop = move |server: &str| {
            notes.record(Entry::Note(format!("The kubelet stopped {server}")));
        };
        let nodes = Nodes::start(world.client.clone(), &world.namespace, PODS_PER_NODE, on_stop).await;
        for _ in 0..NODES {
            nodes.add().await;
        }

        let mut account = config().await;
        let token = run("kubectl", &["create", "token", "regatta", "--namespace", SYSTEM]).await;
        account.auth_info = AuthInfo { token: Some(token.trim().into()), ..Default::default() };
        let replica = async |number| {
            let proxy = Proxy::start(account.clone().try_into().unwrap(), counts.clone()).await;
            Replica::start(number, account.cluster_url.host().unwrap(), proxy, world.client.clone(), history.clone())
        };
        let replicas = [replica(0).await, replica(1).await];

        let stage = Self { world, replicas, leader: Cell::new(0), nodes, history, _namespace: namespace };
        stage.recovers().await;
        stage
    }

    fn leader(&self) -> &Replica {
        &self.replicas[self.leader.get()]
    }

    fn standby(&self) -> &Replica {
        &self.replicas[1 - self.leader.get()]
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.world.client.clone(), SYSTEM)
    }

    async fn lease_holder(&self) -> Option<usize> {
        let holder = self.leases().get(LEASE).await.ok()?.spec?.holder_identity?;
        self.replicas.iter().position(|replica| replica.name() == holder)
    }

    async fn standby_takes_over(&self) {
        until("the standby leads", async || self.lease_holder().await == Some(1 - self.leader.get())).await;
    }

    /// Waits until both replicas are ready, one leads, and the API server passes allocations on.
    async fn recovers(&self) {
        until("the replicas have recovered", async || {
            let trial = GameServerAllocation::new("", Default::default());
            let dry_run = PostParams { dry_run: true, ..Default::default() };
            let are_ready = self.replicas[0].is_ready().await && self.replicas[1].is_ready().await;
            are_ready && self.lease_holder().await.is_some() && self.world.api().create(&dry_run, &trial).await.is_ok()
        })
        .await;
    }

    fn disturb_both(&self, fault: &NetworkFault, dice: &mut Rng) {
        self.replicas.iter().for_each(|replica| replica.proxy.begin(fault.clone(), dice));
    }

    /// The node of a match, or else of any game.
    fn pick_node(&self, dice: &mut Rng) -> String {
        let running = self.nodes.running();
        let matches = Audit::of(&self.history.entries()).matches();
        let of_matches: Vec<_> = matches.iter().filter_map(|server| running.get(server)).collect();
        dice.choice(of_matches).or(dice.choice(running.values())).unwrap().clone()
    }
}

impl Stage for Kubernetes {
    type Fault = Fault;

    fn world(&self) -> World {
        self.world.clone()
    }

    async fn inject(&self, fault: Fault, dice: &mut Rng) {
        self.leader.set(eventually("a replica leads", async || self.lease_holder().await).await);
        let leader = self.leader();
        let standby = self.standby();
        self.history.record(Entry::Note(format!("The leader is {}", leader.name())));
        match fault {
            Fault::KillLeader => {
                leader.allow_restarts(false);
                leader.signal(Signal::KILL);
            }
            Fault::FreezeLeader => {
                leader.proxy.begin(NetworkFault::HoldsWrites, dice);
                // The fault goes ahead even if its best moment never comes.
                _ = timeout(TRIGGER_TIMEOUT, leader.proxy.until(|effect| effect.holds_an_allocation)).await;
                leader.signal(Signal::STOP);
            }
            Fault::TwoLeaders => {
                leader.proxy.begin(NetworkFault::HidesLease, dice);
                let freed = Patch::Merge(json!({"spec": {"holderIdentity": null}}));
                self.leases().patch(LEASE, &Default::default(), &freed).await.unwrap();
                self.standby_takes_over().await;
            }
            Fault::CutOffLeader => leader.proxy.begin(NetworkFault::CutOff, dice),
            Fault::CutOffStandby => standby.proxy.begin(NetworkFault::CutOff, dice),
            Fault::HandOverToLaggard => {
                standby.proxy.begin(NetworkFault::DelaysWatches(with_some_others("gameservers", dice)), dice);
                // The fault goes ahead even if its best moment never comes.
                _ = timeout(TRIGGER_TIMEOUT, standby.proxy.until(|effect| effect.has_struck)).await;
                leader.signal(Signal::TERM);
                self.standby_takes_over().await;
            }
            Fault::RestartApiServer => control("stop-api").await,
            Fault::ExpireWatches => self.disturb_both(&NetworkFault::ExpiresWatches, dice),
            Fault::DelayWatches => {
                self.disturb_both(&NetworkFault::DelaysWatches(with_some_others("leases", dice)), dice)
            }
            Fault::DropWatches => self.disturb_both(&NetworkFault::DropsWatches, dice),
            Fault::TooManyRequests => self.disturb_both(&NetworkFault::Refuses(StatusCode::TOO_MANY_REQUESTS), dice),
            Fault::InternalErrors => self.disturb_both(&NetworkFault::Refuses(StatusCode::INTERNAL_SERVER_ERROR), dice),
            Fault::LoseReplies => self.disturb_both(&NetworkFault::LosesReplies, dice),
            Fault::LoseNode => {
                let on_loss = |server: &str| {
                    self.history.record(Entry::Lost(server.into()));
                };
                self.nodes.take_down(&self.pick_node(dice), on_loss).await;
            }
        }
    }

    async fn heal(&self, fault: Fault, _: &mut Rng) {
        match fault {
            Fault::KillLeader => self.leader().allow_restarts(true),
            Fault::FreezeLeader => {
                self.standby_takes_over().await;
                self.leader().signal(Signal::CONT);
            }
            Fault::RestartApiServer => control("start-api").await,
            Fault::LoseNode => {
                self.nodes.remove_those_down().await;
                self.nodes.add().await;
            }
            Fault::TwoLeaders | Fault::CutOffLeader | Fault::CutOffStandby | Fault::HandOverToLaggard => {}
            // A fault that has touched nothing proves nothing. The Lease's renewals ensure that it will.
            _ => {
                let struck = self.replicas.iter().map(|it| Box::pin(it.proxy.until(|effect| effect.has_struck)));
                timeout(Self::RECOVERY_TIMEOUT, select_all(struck)).await.expect("the fault never struck");
            }
        }
        self.replicas.iter().for_each(|replica| replica.proxy.end());
        self.recovers().await;
    }

    async fn running(&self) -> BTreeSet<String> {
        self.nodes.running().into_keys().collect()
    }

    async fn end_match(&self, server: &str, exit: Exit) {
        self.nodes.end_match(server, exit);
    }

    async fn leaks(&self) -> Vec<String> {
        let sets = self.world.list::<GameServerSet>().await;
        sets.iter().map(|set| format!("the set {}", set.name_any())).collect()
    }
}

fn with_some_others(resource: &'static str, dice: &mut Rng) -> Vec<&'static str> {
    let others = ["gameservers", "gameserversets", "fleets", "pods", "nodes"].into_iter().filter(|_| dice.bool());
    others.chain([resource]).collect()
}

async fn control(verb: &str) {
    run(&cluster::control_script().expect("run this test with `cargo xtask e2e`"), &[verb]).await;
}
