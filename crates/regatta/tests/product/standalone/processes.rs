use std::{collections::BTreeSet, fs, net::UdpSocket};

use GameServerState::{Scheduled, Unhealthy};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{LogParams, Patch},
};
use regatta_api::{Fleet, GameServer, GameServerSet, GameServerState, keys};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::script;
use crate::{
    daemon::{BINARY, Daemon},
    world::{World, assert_answers},
};

async fn first_line(world: &World, pod: &str) -> String {
    eventually("the game has printed a line", async || world.logs(pod, "game").await.lines().next().map(str::to_owned))
        .await
}

#[tokio::test]
async fn a_mapped_image_gets_the_containers_args_env_and_folder() {
    let (daemon, world) =
        Daemon::started(&["--image", r#"my-game:1=sh -c 'echo "$0 $1 $MODE $PWD"; sleep 600'"#]).await;
    fs::create_dir(daemon.path("maps")).unwrap();
    let container = json!({
        "image": "my-game:1",
        "args": ["--port=$(PORT)", "$(REGATTA_PORT_DEFAULT)"],
        "env": [{"name": "MODE", "value": "ctf-$(PORT)"}],
        "workingDir": daemon.path("maps"),
    });
    world.create::<GameServer>("mine", script("echo the mapping should win", container)).await;

    let port = world.reaches("mine", Scheduled).await.status.unwrap().ports[0].port;

    assert!(daemon.ports.contains(&port));
    assert_eq!(
        first_line(&world, "mine").await,
        format!("--port={port} {port} ctf-{port} {}", daemon.path("maps").display())
    );
}

#[tokio::test]
async fn what_cannot_be_honoured_is_named_and_stops_the_pod_if_it_matters() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let strict = json!({"securityContext": {"readOnlyRootFilesystem": true}, "tty": true});
    let mut spec = script("echo up; sleep 600", strict);
    world.create::<GameServer>("strict", spec.clone()).await;
    let field = "game.securityContext.readOnlyRootFilesystem";
    spec["template"]["metadata"] = json!({"annotations": {keys::IGNORED_FIELDS: field}});
    world.create::<GameServer>("lenient", spec).await;

    let refusal = world.event::<Pod>("strict", "Unsupported").await;
    let notice = world.event::<Pod>("lenient", "FieldsIgnored").await;

    assert_eq!(refusal, format!("This machine cannot honour {field} (a plain process cannot have it)"));
    assert_eq!(notice, format!("On this machine the Pod runs without {field}, game.tty"));
    assert_eq!(first_line(&world, "lenient").await, "up");
    for (name, message) in [("strict", refusal), ("lenient", notice)] {
        let has_it = async || json!(world.get::<Pod>(name).await.status).to_string().contains(&message);
        until(&format!("the status of {name} says so too"), has_it).await;
    }
    assert_eq!(world.get::<Pod>("strict").await.status.unwrap().phase.unwrap(), "Pending");
}

#[tokio::test]
async fn a_program_that_cannot_be_run_is_named() {
    let (_daemon, world) = Daemon::started(&[]).await;
    world.create::<GameServer>("typo", script("", json!({"command": ["./no-such-game"]}))).await;
    assert!(world.event::<GameServer>("typo", "Unhealthy").await.contains("cannot run \"./no-such-game\": No such"));

    let folder = tempfile::tempdir().unwrap();
    let game = folder.path().join("game");
    std::fs::write(&game, "#!/usr/bin/no-such-python\n").unwrap();
    std::fs::set_permissions(&game, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    world.create::<GameServer>("shebang", script("", json!({"command": [game]}))).await;
    assert!(world.event::<GameServer>("shebang", "Unhealthy").await.contains("#! line"));
}

#[tokio::test]
async fn a_pod_waits_for_its_config_map_and_for_its_init_containers() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let mut spec =
        script("echo $MAP $(cat prepared); sleep 600", json!({"envFrom": [{"configMapRef": {"name": "rules"}}]}));
    spec["template"]["spec"]["initContainers"] =
        json!([{"name": "prepare", "image": "local", "command": ["sh", "-c", "echo done > prepared"]}]);
    world.create::<GameServer>("patient", spec).await;
    assert_eq!(world.event::<Pod>("patient", "CreateContainerConfigError").await, "ConfigMap \"rules\" does not exist");

    world.post::<ConfigMap>("", json!({"metadata": {"name": "rules"}, "data": {"MAP": "dust"}})).await.unwrap();

    assert_eq!(first_line(&world, "patient").await, "dust done");
}

#[tokio::test]
async fn a_container_restarts_by_its_policy_and_keeps_its_previous_log() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let mut spec =
        script("if [ -e ran ]; then echo second; sleep 600; else touch ran; echo first; exit 3; fi", json!({}));
    spec["template"]["spec"]["restartPolicy"] = "OnFailure".into();
    world.create::<GameServer>("twice", spec).await;

    until("it runs again", async || world.logs("twice", "game").await == "second\n").await;

    let previous = LogParams { previous: true, container: Some("game".into()), ..Default::default() };
    assert_eq!(world.api::<Pod>().logs("twice", &previous).await.unwrap(), "first\n");
    assert_eq!(world.get::<GameServer>("twice").await.state(), Scheduled);
}

#[tokio::test]
async fn deleting_a_fleet_leaves_no_set_server_pod_process_or_file() {
    let (daemon, world) = Daemon::started(&[]).await;
    // One child ignores SIGTERM, and another leaves the process group.
    let family = format!("(trap '' TERM; sleep 600) & setsid sleep 600 & exec '{BINARY}' demo-game");
    world.ready_fleet("arena", 3, script(&family, json!({}))).await;
    world.allocate("arena").await;
    assert!(daemon.descendants().len() >= 3 * 4);

    world.api::<Fleet>().delete("arena", &Default::default()).await.unwrap();

    until("the objects are gone", async || {
        world.list::<GameServerSet>().await.len()
            + world.list::<GameServer>().await.len()
            + world.list::<Pod>().await.len()
            == 0
    })
    .await;
    until("the processes are gone", async || daemon.descendants().is_empty()).await;
    until("the folders are gone", async || fs::read_dir(daemon.path("data/node/pods")).unwrap().count() == 0).await;
}

#[tokio::test]
async fn a_game_that_ignores_sigterm_is_killed_after_its_grace_period() {
    let (daemon, world) = Daemon::started(&[]).await;
    let mut spec = script("trap '' TERM; echo up; sleep 600", json!({}));
    spec["template"]["spec"]["terminationGracePeriodSeconds"] = 1.into();
    world.create::<GameServer>("stubborn", spec).await;
    first_line(&world, "stubborn").await;

    world.api::<GameServer>().delete("stubborn", &Default::default()).await.unwrap();

    world.gone::<GameServer>("stubborn").await;
    until("the processes are gone", async || daemon.descendants().is_empty()).await;
}

#[tokio::test]
async fn a_game_whose_supervisor_is_killed_is_unhealthy_and_ends() {
    let (daemon, world) = Daemon::started(&[]).await;
    world.ready_server("solo", script(&format!("setsid sleep 600 & exec '{BINARY}' demo-game"), json!({}))).await;

    kill_process(daemon.supervisors()[0], Signal::KILL).unwrap();

    world.reaches("solo", Unhealthy).await;
    assert!(world.event::<GameServer>("solo", "Unhealthy").await.contains("SupervisorLost"));
    until("the processes are gone", async || daemon.descendants().is_empty()).await;
}

#[tokio::test]
async fn ports_that_other_programs_hold_are_skipped_however_lately_they_were_taken() {
    let mut daemon = Daemon::new();
    let first = *daemon.ports.start();
    let hold = |offset: u16| UdpSocket::bind(("127.0.0.1", first + offset)).unwrap();
    let _early = [hold(0), hold(1)];
    let world = daemon.start(&[]).await;
    let node = Api::<Node>::all(world.client.clone()).get("local").await.unwrap();
    assert_eq!(node.annotations()[keys::PORTS_IN_USE], format!("{first},{}", first + 1));

    let _late = [hold(2), hold(3)];
    let solo = world.ready_server("solo", world.demo_spec(json!({}))).await;
    let fleet = world.ready_fleet("arena", 2, world.demo_spec(json!({}))).await;

    let mut ports = BTreeSet::new();
    for server in fleet.iter().chain([&solo]) {
        assert_answers(server).await;
        ports.insert(server.status.as_ref().unwrap().ports[0].port);
    }
    assert!(ports.len() == 3 && ports.iter().all(|port| *port > first + 3), "{ports:?}");
}

#[tokio::test]
async fn a_static_port_that_is_taken_is_waited_for() {
    let (daemon, world) = Daemon::started(&[]).await;
    let port = *daemon.ports.end();
    let holder = UdpSocket::bind(("127.0.0.1", port)).unwrap();
    let spec = world.demo_spec(json!({"ports": [{"portPolicy": "Static", "containerPort": 7654, "hostPort": port}]}));
    world.create::<GameServer>("fixed", spec).await;
    assert_eq!(
        world.event::<Pod>("fixed", "FailedScheduling").await,
        format!("Port {port} is in use by another program")
    );

    drop(holder);

    assert_answers(&world.reaches("fixed", GameServerState::Ready).await).await;
}

#[tokio::test]
async fn a_match_outlives_a_short_loss_of_the_nodes_address() {
    let (_daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let server = world.allocate("arena").await;
    let nodes = Api::<Node>::all(world.client.clone());
    let set_address = async |address: &str| {
        let status = json!({"status": {"addresses": [{"type": "ExternalIP", "address": address}]}});
        nodes.patch_status("local", &Default::default(), &Patch::Merge(status)).await.unwrap();
    };

    set_address("127.0.0.2").await;
    // A server that gets the new address shows that the controller has seen the change.
    let witness = world.ready_server("witness", world.demo_spec(json!({}))).await;
    until("the change was seen", async || {
        world.get::<GameServer>(&witness.name_any()).await.status.unwrap().address == "127.0.0.2"
    })
    .await;
    set_address("127.0.0.1").await;

    assert_eq!(world.get::<GameServer>(&server.name_any()).await.state(), GameServerState::Allocated);
    assert_answers(&server).await;
}

#[tokio::test]
async fn a_game_that_ends_before_ready_is_reported_with_its_last_output() {
    let (daemon, world) = Daemon::started(&[]).await;
    world.create::<GameServer>("crash", script("echo starting; echo boom >&2; exit 3", json!({}))).await;
    world.create::<GameServer>("usage", script("echo 'usage: game PORT'", json!({}))).await;

    assert_eq!(
        world.event::<GameServer>("crash", "Unhealthy").await,
        "The game exited with code 3; its last output: starting | boom"
    );
    daemon.printed("The game exited with code 0; its last output: usage: game PORT").await;
}

#[tokio::test]
async fn a_pod_for_another_node_says_so_and_can_be_deleted() {
    let (_daemon, world) = Daemon::started(&[]).await;
    world.create::<GameServer>("astray", world.demo_spec(json!({"template": {"spec": {"nodeName": "other"}}}))).await;
    assert!(world.event::<Pod>("astray", "NoSuchNode").await.contains("nodeName"));

    world.api::<GameServer>().delete("astray", &Default::default()).await.unwrap();

    world.gone::<GameServer>("astray").await;
}

#[tokio::test]
async fn a_hundred_games_get_a_port_each_and_one_of_two_hundred_requests() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let spec = world.demo_spec(json!({"health": {"periodSeconds": 60}}));
    world.create::<Fleet>("arena", json!({"replicas": 100, "template": {"spec": spec}})).await;

    let granted = crate::scenarios::share_out_a_hundred(&world).await;

    assert_eq!(granted.iter().map(|answer| answer.ports[0].port).collect::<BTreeSet<_>>().len(), 100);
}
