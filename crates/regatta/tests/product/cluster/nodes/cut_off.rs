use std::time::{Duration, Instant};

use kube::ResourceExt;
use regatta_api::GameServerState;
use regatta_apiserver::wait::until;

use super::machines;
use crate::cluster::{
    Machine, control_script, healthy_pair,
    traffic::{SERVERS, Traffic},
    world,
};

/// After this, the node gets no new match and no request fails.
const DEADLINE: Duration = Duration::from_secs(20);

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_leaders_node_is_passed_over_within_20_s_and_returns_with_its_matches() {
    let Some(_) = control_script() else { return };
    let [machine, ..] = machines().await;
    cut_off_and_return(&machine, async {}).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn until_kubernetes_has_marked_it_a_node_keeps_its_matches_and_fails_no_request() {
    let Some(_) = control_script() else { return };
    let [.., machine] = machines().await;
    let is_marked = until("Kubernetes has marked the node", async || !machine.is_ready().await);
    assert_eq!(cut_off_and_return(&machine, is_marked).await, 0);
}

/// The node is away until its servers have been replaced, and `longer` is over. Gives the number of failed requests.
async fn cut_off_and_return(machine: &Machine, longer: impl Future<Output = ()>) -> usize {
    let (_scratch, world) = world().await;
    let traffic = Traffic::toward(&world, machine).await;
    let (_, elsewhere_before) = traffic.serving().await;

    let moments = traffic.at_full_pace_during(async {
        machine.cut_off().await;
        let cut_at = Instant::now();
        until("its unused servers have been replaced elsewhere", async || {
            let (here, elsewhere) = traffic.serving().await;
            let in_use = here.iter().filter(|server| server.state() == GameServerState::Allocated).count();
            in_use == here.len() && elsewhere.len() > elsewhere_before.len() && in_use + elsewhere.len() >= SERVERS
        })
        .await;
        eprintln!("its unused servers had been replaced after {:.2?}", cut_at.elapsed());
        assert!(machine.is_ready().await, "Regatta waited for Kubernetes to mark the node");
        traffic.await_requests(25, cut_at + DEADLINE).await;
        longer.await;

        let returned_at = Instant::now();
        machine.reconnect().await;
        traffic.assert_matches_go_on().await;
        eprintln!(
            "it returned after {:.2?}, and its games wrote again {:.2?} later",
            returned_at - cut_at,
            returned_at.elapsed()
        );
        until("the node is Ready", async || machine.is_ready().await).await;
        healthy_pair().await;
        traffic.await_requests(10, Instant::now()).await;
        (cut_at, returned_at)
    });
    let (cut_at, returned_at) = moments.await;

    let last_landing = traffic.landings().into_iter().rfind(|at| *at < returned_at).unwrap() - cut_at;
    let failures = traffic.failures(cut_at);
    eprintln!(
        "the last new match there came after {last_landing:.2?}; {} of {} requests failed, and the last was {:.2?}",
        failures.len(),
        traffic.requests(),
        failures.last()
    );
    assert!(last_landing <= DEADLINE);
    assert!(failures.iter().all(|(sent_after, _)| *sent_after <= DEADLINE), "{failures:#.2?}");
    let lost = traffic.packets_lost();
    let were_lost = Vec::from_iter(traffic.matches.iter().map(|server| lost.contains(&server.name_any())));
    assert_eq!(were_lost, [true, true, false], "only the players on that node lose packets");
    traffic.assert_matches_go_on().await;
    failures.len()
}
