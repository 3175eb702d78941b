//! Limits, requests, and what each game uses.

use GameServerState::{Scheduled, Unhealthy};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, ResourceExt};
use regatta_api::{Fleet, GameServer, GameServerState, keys};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{metrics::scrape, script};
use crate::{
    daemon::Daemon,
    terminal::Terminal,
    world::{World, assert_answers, tell},
};

/// `dd` keeps its block for as long as nobody reads it.
const HOLD_64_MIB: &str = "dd if=/dev/zero bs=64M count=1 | sleep 600";
/// The shells add up to 48 MiB and more, but they share the same 4.
const SHARE_4_MIB: &str = r"x=$(head -c 4194304 /dev/zero | tr '\0' x)
    for i in $(seq 12); do (sleep 600; :) & done; echo started; wait";
const SPIN: &str = "echo started; while :; do :; done";

async fn start(world: &World, name: &str, image: &str, text: &str, limits: Value) {
    let resources = json!({"limits": limits, "requests": {"cpu": "0"}});
    world.create::<GameServer>(name, script(text, json!({"image": image, "resources": resources}))).await;
}

async fn has_started(world: &World, name: &str) {
    until(&format!("{name} has started"), async || world.logs(name, "game").await.contains("started")).await;
}

/// The thousandths of a core and the mebibytes that `regatta get` shows, once it shows any use of CPU.
async fn shown_usage(daemon: &Daemon, name: &str) -> (u32, u32) {
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    eventually(&format!("{name} uses CPU"), async || {
        let table = terminal.ok(&format!("get server {name}")).await;
        let (header, row) = table.split_once('\n').unwrap();
        let cell = |title, unit| {
            let (_, cell) = header.split_whitespace().zip(row.split_whitespace()).find(|(it, _)| *it == title)?;
            cell.strip_suffix(unit)?.parse().ok()
        };
        Some((cell("CPU", "m").filter(|millis| *millis > 0)?, cell("MEMORY", "Mi")?))
    })
    .await
}

async fn assert_only_the_greedy_are_ended(world: &World, image: &str, greedy: &[(&str, &str)]) {
    let limit = json!({"memory": "32Mi"});
    let kind = if image == keys::LOCAL_IMAGE { "process" } else { "container" };
    let modest = format!("modest-{kind}");
    let greedy = Vec::from_iter(greedy.iter().map(|(name, text)| (format!("{name}-{kind}"), text)));
    start(world, &modest, image, SHARE_4_MIB, limit.clone()).await;
    has_started(world, &modest).await;

    for (name, text) in &greedy {
        start(world, name, image, text, limit.clone()).await;
    }

    for (name, _) in &greedy {
        let server = world.reaches(name, Unhealthy).await;
        let cause = &server.annotations()[keys::CAUSE];
        assert!(cause.contains("memory"), "{name}: {cause}");
        let status = json!(world.get::<Pod>(name).await.status);
        assert_eq!(status["containerStatuses"][0]["state"]["terminated"]["reason"], "OOMKilled", "{status}");
    }
    assert_eq!(world.get::<GameServer>(&modest).await.state(), Scheduled);
}

#[tokio::test]
async fn a_process_past_its_memory_limit_is_ended_and_its_neighbour_plays_on() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let neighbour = world.ready_server("neighbour", world.demo_spec(json!({}))).await;

    assert_only_the_greedy_are_ended(&world, keys::LOCAL_IMAGE, &[("greedy", HOLD_64_MIB)]).await;

    assert_answers(&neighbour).await;
}

#[tokio::test]
async fn a_full_machine_refuses_a_pod_across_a_restart_until_a_match_ends() {
    let (mut daemon, world) = Daemon::started(&[]).await;
    let node = json!(Api::<Node>::all(world.client.clone()).get("local").await.unwrap());
    let cores: u32 = node["status"]["allocatable"]["cpu"].as_str().unwrap().parse().unwrap();
    let requesting = |millis: u32| {
        let mut spec = world.demo_spec(json!({}));
        spec["template"]["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": format!("{millis}m")}});
        json!({"spec": spec})
    };

    world.create::<Fleet>("huge", json!({"replicas": 1, "template": requesting(cores * 1000 + 1)})).await;
    world.create::<Fleet>("halves", json!({"replicas": 8, "template": requesting(cores * 500)})).await;

    assert!(world.condition::<Fleet>("huge", "Degraded", "Unschedulable").await.contains("can never fit"));
    let refusal = world.condition::<Fleet>("halves", "Degraded", "NoRoom").await;
    assert!(refusal.contains("Insufficient cpu") && refusal.ends_with(&format!("leave 0 of {cores}")), "{refusal}");
    let bound = async |world: &World| {
        let pods = world.list::<Pod>().await.into_iter();
        Vec::from_iter(pods.filter(|pod| json!(pod.spec)["nodeName"].is_string()).map(|pod| pod.name_any()))
    };
    let first = eventually("two are bound", async || Some(bound(&world).await).filter(|names| names.len() >= 2)).await;
    assert_eq!(first.len(), 2);
    let ending = world.reaches(&first[0], GameServerState::Ready).await;
    world.reaches(&first[1], GameServerState::Ready).await;

    daemon.stop(Signal::KILL).await;
    let world = daemon.start(&[]).await;
    world.create::<GameServer>("late", script("sleep 600", json!({"resources": {"limits": {"cpu": "1m"}}}))).await;
    assert!(world.event::<Pod>("late", "FailedScheduling").await.starts_with("Insufficient cpu"));
    assert_eq!(bound(&world).await, first);

    tell(&ending, "EXIT").await;
    until("another is bound", async || bound(&world).await.iter().any(|name| !first.contains(name))).await;
}

#[tokio::test]
async fn a_games_cpu_and_memory_are_shown_for_as_long_as_it_runs() {
    let (daemon, world) = Daemon::started(&["--metrics-port=0"]).await;
    let text = format!("{HOLD_64_MIB} & {SPIN}");
    world.create::<GameServer>("busy", script(&text, json!({}))).await;

    until("its child's memory is shown", async || (64..80).contains(&shown_usage(&daemon, "busy").await.1)).await;

    let page = scrape(&daemon).await;
    let value = |name| -> f64 {
        let series = format!(r#"{name}{{namespace="default",fleet_name="none",name="busy",container="game"}} "#);
        page.lines().find_map(|line| line.strip_prefix(&series)).expect(&page).parse().unwrap()
    };
    assert!(value("regatta_gameserver_cpu_seconds_total") > 0.0);
    assert!((64.0..80.0).contains(&(value("regatta_gameserver_memory_bytes") / f64::from(1 << 20))));

    world.api::<GameServer>().delete("busy", &Default::default()).await.unwrap();
    until("its series are gone", async || !scrape(&daemon).await.contains(r#"name="busy""#)).await;
}

mod containers {
    use super::*;
    use crate::registry::{Image, Layer};

    fn busybox(daemon: &Daemon) -> String {
        Image::new([Layer::busybox()], json!({})).save(&daemon.path("busybox.tar"))
    }

    /// Root has cgroups, and this ordinary user has none.
    #[tokio::test]
    #[ignore = "needs root, runc, skopeo and pasta"]
    async fn memory_limits_hold_with_a_cgroup_and_without() {
        let daemonized = format!("(setsid sh -c '{HOLD_64_MIB}' &); sleep 600");
        let greedy = [("first", "exec dd if=/dev/zero of=/dev/null bs=64M count=9999"), ("daemonized", &daemonized)];
        for mut daemon in [Daemon::new(), Daemon::rootless()] {
            let world = daemon.start(&[]).await;
            assert_only_the_greedy_are_ended(&world, keys::LOCAL_IMAGE, &greedy).await;
            assert_only_the_greedy_are_ended(&world, &busybox(&daemon), &greedy).await;
        }
    }

    #[tokio::test]
    #[ignore = "needs root, runc, skopeo and pasta"]
    async fn a_cpu_limit_throttles() {
        let (daemon, world) = Daemon::started(&[]).await;
        for (name, image) in [("process", keys::LOCAL_IMAGE.into()), ("container", busybox(&daemon))] {
            start(&world, name, &image, SPIN, json!({"cpu": "100m"})).await;
        }
        for name in ["process", "container"] {
            has_started(&world, name).await;
        }
        for name in ["process", "container"] {
            // A short window may hold one more period, and the kernel rounds.
            let (millis, _) = shown_usage(&daemon, name).await;
            assert!(millis <= 200, "{name} uses {millis}m");
        }
    }
}
