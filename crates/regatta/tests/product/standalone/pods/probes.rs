use std::{fs, path::PathBuf};

use GameServerState::{Allocated, Ready, Scheduled, Unhealthy};
use futures::join;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use regatta_api::{GameServer, GameServerState, keys};
use regatta_apiserver::wait::until;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::Machine;
use crate::{
    daemon::{BINARY, Daemon},
    world::{merged, tell},
};

pub(super) async fn all(machine: &Machine) {
    join!(
        hooks_run_after_the_start_and_before_the_signal(machine),
        a_failed_probe_or_hook_ends_the_game(machine),
        a_slow_hook_does_not_cost_the_game_its_signal(machine)
    );
}

fn exec(text: &str) -> Value {
    json!({"exec": {"command": ["sh", "-c", format!(r#"cd "$REGATTA_SCRATCH_DIR"; {text}"#)]}})
}

fn probe(text: &str) -> Value {
    merged(exec(text), json!({"periodSeconds": 1, "timeoutSeconds": 60, "failureThreshold": 1}))
}

async fn scratch(machine: &Machine, name: &str) -> PathBuf {
    machine.daemon.path(&format!("data/node/pods/{}/scratch", machine.world.get::<Pod>(name).await.uid().unwrap()))
}

async fn hooks_run_after_the_start_and_before_the_signal(machine: &Machine) {
    let text = r#"cd "$REGATTA_SCRATCH_DIR"; trap 'cat note; echo end' TERM
        until [ -s note ]; do sleep 0.1; done; cat note; echo end; sleep 600 & wait"#;
    let lifecycle = json!({"postStart": exec("echo started > note"), "preStop": exec("echo stopping > note")});
    assert_eq!(machine.run("hooked", text, json!({"lifecycle": lifecycle}), json!({})).await, ["started"]);

    machine.world.api::<GameServer>().delete("hooked", &Default::default()).await.unwrap();

    until("it got the signal after the hook", async || machine.world.logs("hooked", "game").await.contains("stopping"))
        .await;
}

async fn a_slow_hook_does_not_cost_the_game_its_signal(machine: &Machine) {
    // With `stdin`, the game waits for its console. Its log outlasts it only while a finalizer holds its Pod.
    let text = "trap 'echo saved; exit' TERM; echo end; read line; echo no console";
    let container = json!({"stdin": true, "lifecycle": {"preStop": {"sleep": {"seconds": 600}}}});
    let spec = machine.spec(text, container, json!({"terminationGracePeriodSeconds": 1}));
    let held = json!({"template": {"metadata": {"finalizers": ["example.com/held"]}}});
    machine.world.create::<GameServer>("slow-hook", merged(spec, held)).await;
    machine.printed("slow-hook").await;

    machine.world.api::<GameServer>().delete("slow-hook", &Default::default()).await.unwrap();

    until("it has saved", async || machine.world.logs("slow-hook", "game").await == "end\nsaved\n").await;
}

async fn a_failed_probe_or_hook_ends_the_game(machine: &Machine) {
    let failing = probe("exit 4");
    let case = async |name: &str, container: Value, expected: &str| {
        let spec = machine.spec("trap 'exit 1' TERM", container, json!({"terminationGracePeriodSeconds": 1}));
        machine.world.create::<GameServer>(name, spec).await;
        let cause = machine.world.event::<GameServer>(name, "Unhealthy").await;
        assert!(cause.contains(&format!(r#"its {expected} failed: "sh" exited with code 4"#)), "{cause}");
    };
    join!(
        case("hook", json!({"lifecycle": {"postStart": exec("exit 4")}}), "postStart hook"),
        case("startup", json!({"startupProbe": failing, "livenessProbe": failing}), "startup probe"),
        case("liveness", json!({"startupProbe": probe("true"), "livenessProbe": failing}), "liveness probe"),
    );
}

/// A server with no SDK. Its game is `regatta ping`, which answers any packet.
async fn without_sdk(machine: &Machine, name: &str, address: &str, container: Value, annotations: Value) {
    let text = format!("echo $$$$; echo end; exec '{BINARY}' ping --address {address} --port $PORT");
    let spec = merged(
        machine.spec(&text, container, json!({})),
        json!({"template": {"metadata": {"annotations": annotations}}}),
    );
    let metadata = json!({"name": name, "labels": {"name": name}, "annotations": {keys::READY_WHEN_BOUND: "true"}});
    machine.world.post::<GameServer>("", json!({"metadata": metadata, "spec": spec})).await.unwrap();
}

async fn freeze(machine: &Machine, name: &str) {
    let log = machine.world.logs(name, "game").await;
    kill_process(Pid::from_raw(log.lines().next().unwrap().parse().unwrap()).unwrap(), Signal::STOP).unwrap();
}

#[tokio::test]
async fn a_game_with_no_sdk_is_handed_out_only_while_it_can_be_played() {
    let machine = &Machine::with_processes(Daemon::new()).await;
    let world = &machine.world;
    let withdrawn = async |name| world.reaches(name, Unhealthy).await.annotations()[keys::CAUSE].clone();

    let frozen = async {
        for name in ["in-play", "frozen"] {
            without_sdk(machine, name, "127.0.0.1", json!({}), json!({})).await;
            world.reaches(name, Ready).await;
        }
        let request = json!({"selectors": [{"matchLabels": {"name": "in-play"}}]});
        world.can_allocate(request.clone()).await;
        world.request(request).await;
        freeze(machine, "in-play").await;
        freeze(machine, "frozen").await;
        assert_eq!(withdrawn("frozen").await, "The game is frozen, as by SIGSTOP");
    };
    let elsewhere = async {
        without_sdk(machine, "elsewhere", "127.0.0.2", json!({}), json!({})).await;
        assert!(world.event::<Pod>("elsewhere", "Unreachable").await.starts_with("The game listens on 127.0.0.2"));
    };
    let probed = async {
        without_sdk(machine, "probed", "127.0.0.1", json!({"readinessProbe": probe("test -e loaded")}), json!({}))
            .await;
        until("it has failed its probe", async || {
            world.logs("probed", keys::SIDECAR_CONTAINER).await.contains("container game is not ready")
        })
        .await;
        assert!(world.get::<GameServer>("probed").await.state().is_before_ready());
        let loaded = scratch(machine, "probed").await.join("loaded");
        fs::write(&loaded, "").unwrap();
        world.reaches("probed", Ready).await;
        fs::remove_file(loaded).unwrap();
        assert_eq!(withdrawn("probed").await, "The game failed a probe");
    };
    let asked = async {
        without_sdk(machine, "asked", "127.0.0.1", json!({}), json!({keys::UDP_PROBE: "6869"})).await;
        assert_eq!(tell(&world.reaches("asked", Ready).await, "hello").await, "hello");
    };
    let silent = async {
        // It holds its port, and reads nothing.
        let text = r#"exec perl -MIO::Socket -e '$s = IO::Socket::INET->new(LocalPort => $ENV{PORT}, Proto => "udp"); sleep 600'"#;
        let spec = merged(
            machine.spec(text, json!({}), json!({})),
            json!({"template": {"metadata": {"annotations": {keys::UDP_PROBE: "6869"}}}}),
        );
        let metadata = json!({"name": "silent", "annotations": {keys::READY_WHEN_BOUND: "true"}});
        world.post::<GameServer>("", json!({"metadata": metadata, "spec": spec})).await.unwrap();
        until("it has failed its probe", async || {
            world.logs("silent", keys::SIDECAR_CONTAINER).await.contains("container game is not ready")
        })
        .await;
    };
    join!(frozen, elsewhere, probed, asked, silent);

    for (name, state) in [("in-play", Allocated), ("elsewhere", Scheduled), ("silent", Scheduled)] {
        assert_eq!(world.get::<GameServer>(name).await.state(), state, "{name}");
    }
}
