//! Steady allocation, as a matchmaker would make it while something happens to the installation.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    time::{Duration, Instant},
};

use futures::future::join_all;
use kube::api::Patch;
use regatta_api::{GameServer, GameServerAllocation, allocation::AllocationState};
use regatta_apiserver::wait::until;
use serde_json::json;

use crate::world::World;

const SERVERS: usize = 16;
const MATCHMAKERS: usize = 3;
const MATCH_LENGTH: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct LoadReport {
    pub(super) granted: usize,
    pub(super) failures: Vec<String>,
    /// The longest time between two allocations.
    pub(super) longest_gap: Duration,
}

impl LoadReport {
    fn grant(&mut self, gap: Duration) {
        self.granted += 1;
        self.longest_gap = self.longest_gap.max(gap);
    }
}

/// Allocates and frees servers for as long as `disturbance` takes, and panics if one is handed out twice.
pub(super) async fn during(world: &World, disturbance: impl Future<Output = ()>) -> LoadReport {
    for number in 0..SERVERS {
        world.dev_server(&format!("load-{number}"), json!({"load": number.to_string()})).await;
    }
    let report = RefCell::new(LoadReport::default());
    let held = RefCell::new(HashSet::new());
    let is_over = Cell::new(false);
    let last_grant = Cell::new(Instant::now());
    let request = json!({"spec": {"selectors": [{"matchExpressions": [{"key": "load", "operator": "Exists"}]}]}});

    let matchmaker = async |_| {
        while !is_over.get() {
            // Admission is on the same replicas, so it is kept busy too.
            let manifest = json!({"metadata": {"name": "trial"}, "spec": world.demo_spec(json!({}))});
            let admitted = world.post::<GameServer>("dryRun=All", manifest).await;
            report.borrow_mut().failures.extend(admitted.err().map(|refusal| refusal.message));

            let answer =
                world.post::<GameServerAllocation>("", request.clone()).await.map(|answer| answer.status.unwrap());
            let name = match answer {
                Ok(answer) if answer.state == AllocationState::Allocated => answer.game_server_name,
                other => {
                    report
                        .borrow_mut()
                        .failures
                        .push(other.map_or_else(|refusal| refusal.message, |answer| format!("{:?}", answer.state)));
                    continue;
                }
            };
            assert!(held.borrow_mut().insert(name.clone()), "{name} was handed out twice");
            report.borrow_mut().grant(last_grant.replace(Instant::now()).elapsed());

            tokio::time::sleep(MATCH_LENGTH).await;
            held.borrow_mut().remove(&name);
            let ready = Patch::Merge(json!({"status": {"state": "Ready"}}));
            world.api::<GameServer>().patch(&name, &Default::default(), &ready).await.unwrap();
        }
    };
    let disturb = async {
        let more_grants = async || {
            let goal = report.borrow().granted + 20;
            until("allocations go on", async || report.borrow().granted >= goal).await;
        };
        more_grants().await;
        disturbance.await;
        more_grants().await;
        is_over.set(true);
    };
    tokio::join!(join_all((0..MATCHMAKERS).map(matchmaker)), disturb);
    let report = report.into_inner();
    eprintln!(
        "{} allocations, {} failures, longest gap {:.2?}",
        report.granted,
        report.failures.len(),
        report.longest_gap
    );
    report
}
