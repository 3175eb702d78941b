//! The stage on Kubernetes: a real control plane, three real nodes with real games and sidecars, and two real replicas
//! in the place of the chart's. `cargo xtask e2e faults::cluster` starts the cluster and installs the chart.

mod fault;
mod games;
mod nodes;
mod proxy;
mod replica;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use futures::future::select_all;
use http::StatusCode;
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease};
use kube::{
    Api, ResourceExt,
    api::{Patch, PostParams},
    config::AuthInfo,
};
use parking_lot::Mutex;
use regatta_api::{GameServerAllocation, GameServerSet};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{process::Child, time::timeout};

use self::{
    fault::Fault,
    games::Games,
    proxy::{NetworkFault, Proxy},
    replica::Replica,
};
use super::{
    history::{Entry, History},
    seeds::for_seeds,
    stage::{Exit, Stage},
};
use crate::{
    cluster::{self, Machine, SYSTEM, Scratch, config, run},
    world::World,
};

const LEASE: &str = "agones-controller-lock";
const TAINT: &str = "karpenter.sh/disrupted";
/// How long a freeze waits for an allocation to catch, and a handover for the standby to fall behind.
const TRIGGER_TIMEOUT: Duration = Duration::from_secs(4);

/// So many seeds have each fault twice, and must have met allocations in each of these ways.
const SEEDS_OF_A_PROOF: usize = 13;
const EXPECTED_EFFECTS: [&str; 5] = [
    "allocations by a replica that no longer held the Lease",
    "allocations refused with 429",
    "allocations refused with 500",
    "allocations that came late",
    "allocations whose reply was lost",
];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a cluster"]
async fn faults_on_kubernetes_lose_nothing() {
    let Some(_) = cluster::control_script() else { return };
    let deployment = cluster::world_in(SYSTEM).await.get::<Deployment>("regatta").await;
    let arguments = deployment.spec.template.spec.unwrap().containers.remove(0).args.unwrap();
    scale_chart(0).await;
    until("the chart's replicas are gone", async || cluster::replicas().await.is_empty()).await;

    let counts = FaultCounts::default();
    let seeds = for_seeds(0..1, 1, async |_, history| Kubernetes::start(&arguments, history, &counts).await).await;
    run("kubectl", &["delete", "endpointslices", "--namespace", SYSTEM, "--selector", replica::LABEL]).await;
    scale_chart(2).await;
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
    /// Each is on the machine with its index.
    replicas: [Replica; 2],
    /// Which of them led before the present fault.
    leader: Cell<usize>,
    machines: Vec<Machine>,
    /// The index of the machine that the present fault strikes, and when it began.
    victim: Cell<(usize, Duration)>,
    drain: RefCell<Option<Child>>,
    games: Games,
    history: History,
    _namespace: Scratch,
}

impl Kubernetes {
    async fn start(arguments: &[String], history: History, counts: &FaultCounts) -> Self {
        // An earlier seed may have failed while it was away.
        control("start-api").await;
        let (namespace, world) = cluster::world().await;
        cluster::protect_from_eviction(&world).await;
        let machines = Machine::all().await;

        let mut account = config().await;
        let token = run("kubectl", &["create", "token", "regatta", "--namespace", SYSTEM]).await;
        account.auth_info = AuthInfo { token: Some(token.trim().into()), ..Default::default() };
        let replica = async |machine| {
            let host = cluster::control_plane_address().await;
            let proxy = Proxy::start(host, account.clone().try_into().unwrap(), counts.clone()).await;
            Replica::start(machine, arguments, proxy, world.client.clone(), history.clone()).await
        };
        let replicas = [replica(&machines[0]).await, replica(&machines[1]).await];

        let (leader, victim, drain) = Default::default();
        let games = Games::of(world.clone());
        let stage = Self { world, replicas, leader, machines, victim, drain, games, history, _namespace: namespace };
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
}

impl Stage for Kubernetes {
    type Fault = Fault;

    const HAS_SDK: bool = true;

    fn world(&self) -> World {
        self.world.clone()
    }

    fn server_spec(&self) -> Value {
        self.games.server_spec()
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
            Fault::LoseNode | Fault::RebootNode => self.power_off(self.pick_node(None, dice)).await,
            Fault::CutOffNode => self.pick_node(Some(self.leader.get()), dice).cut_off().await,
            Fault::CutOffLeadersNode => self.strike(self.leader.get()).cut_off().await,
            Fault::TaintNode => self.pick_node(None, dice).taint(TAINT).await,
            Fault::DrainNode => self.start_drain(self.pick_node(None, dice)).await,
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
            Fault::LoseNode => self.replace_node().await,
            Fault::RebootNode => self.power_on().await,
            Fault::CutOffNode | Fault::CutOffLeadersNode => self.reconnect().await,
            Fault::TaintNode => self.victim().untaint(TAINT).await,
            Fault::DrainNode => self.call_off_drain().await,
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
        self.games.running().into_keys().collect()
    }

    fn sdk_ports(&self) -> BTreeMap<String, u16> {
        self.games.sdk_ports()
    }

    async fn end_match(&self, server: &str, exit: Exit) {
        if let Some(game) = self.games.running().get(server) {
            game.tell(exit.packet());
        }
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

async fn scale_chart(replicas: usize) {
    run("kubectl", &["scale", "deployment/regatta", "--namespace", SYSTEM, &format!("--replicas={replicas}")]).await;
}

async fn control(verb: &str) {
    run(&cluster::control_script().expect("run this test with `cargo xtask e2e`"), &[verb]).await;
}
