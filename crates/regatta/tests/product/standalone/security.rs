use std::{fs, os::unix::fs::PermissionsExt};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::Patch,
    config::{KubeConfigOptions, Kubeconfig},
};
use regatta_api::{Fleet, GameServer};
use regatta_apiserver::wait::eventually;
use serde_json::json;

use super::script;
use crate::{daemon::Daemon, world::World};

async fn with_token(daemon: &Daemon, token: Option<String>) -> World {
    let kubeconfig = Kubeconfig::read_from(daemon.kubeconfig()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    config.auth_info = Default::default();
    config.auth_info.token = token.map(Into::into);
    World::new(config.try_into().unwrap(), "default", json!({}))
}

fn code<T>(result: kube::Result<T>) -> u16 {
    match result {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test]
async fn the_api_needs_a_credential_that_only_the_owner_can_read() {
    let (daemon, _) = Daemon::started(&[]).await;

    for token in [None, Some("guess".into())] {
        assert_eq!(code(with_token(&daemon, token).await.api::<Fleet>().list(&Default::default()).await), 401);
    }
    for name in ["data", "data/kubeconfig", "data/api", "data/node"] {
        assert_eq!(fs::metadata(daemon.path(name)).unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

#[tokio::test]
async fn the_sdks_credential_reaches_only_its_own_server_and_ends_with_it() {
    let (daemon, world) = Daemon::started(&[]).await;
    world.ready_server("mine", world.demo_spec(json!({}))).await;
    world.ready_server("theirs", world.demo_spec(json!({}))).await;
    let uid = world.get::<Pod>("mine").await.uid().unwrap();
    let sdk = with_token(&daemon, fs::read_to_string(daemon.path(&format!("data/node/pods/{uid}/token"))).ok()).await;
    let label = async |name| {
        code(
            sdk.api::<GameServer>()
                .patch(name, &Default::default(), &Patch::Merge(json!({"metadata": {"labels": {"a": "b"}}})))
                .await,
        )
    };

    assert_eq!((label("mine").await, label("theirs").await), (200, 403));
    assert_eq!(code(sdk.api::<GameServer>().list(&Default::default()).await), 403);
    assert_eq!(sdk.post::<Pod>("", json!({"metadata": {"name": "shell"}})).await.unwrap_err().code, 403);

    world.api::<GameServer>().delete("mine", &Default::default()).await.unwrap();
    world.gone::<GameServer>("mine").await;
    world.ready_server("mine", world.demo_spec(json!({}))).await;
    assert_eq!(label("mine").await, 401);
}

#[tokio::test]
async fn a_game_inherits_no_secret_from_the_daemon() {
    let (_daemon, world) = Daemon::started(&[]).await;
    world.create::<GameServer>("nosy", script("env; echo end; sleep 600", json!({}))).await;

    let printed = eventually("it has printed", async || {
        Some(world.logs("nosy", "game").await).filter(|log| log.ends_with("end\n"))
    })
    .await;

    assert!(printed.contains("PATH=") && printed.contains("AGONES_SDK_GRPC_PORT="), "{printed}");
    assert!(!printed.contains("hunter2") && !printed.contains("CARGO"), "{printed}");
}

#[tokio::test]
async fn text_in_a_manifest_reaches_a_game_as_it_is_and_no_shell_reads_it() {
    let (daemon, world) = Daemon::started(&[]).await;
    let text = "a b; touch hacked `touch hacked` | * > hacked";
    let from = json!({"fieldRef": {"fieldPath": "metadata.annotations['note']"}});
    let container = json!({"args": [text, "$(NOTE)"], "env": [{"name": "NOTE", "valueFrom": from}]});
    let mut spec = script(r#"echo "$0" "$1"; sleep 600"#, container);
    spec["template"]["metadata"] = json!({"annotations": {"note": text}});
    world.create::<GameServer>("literal", spec).await;

    let printed = async || Some(world.logs("literal", "game").await).filter(|log| log.ends_with('\n'));
    assert_eq!(eventually("it has printed", printed).await, format!("{text} {text}\n"));
    assert!(!daemon.path("hacked").exists());
}
