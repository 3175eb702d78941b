use regatta_api::{Fleet, GameServer, GameServerAllocation};
use serde_json::json;

use super::world;
use crate::world::faulty_fields;

#[tokio::test]
async fn a_bad_manifest_gets_a_422_that_names_each_fault_and_stores_nothing() {
    let (_guard, world) = world().await;
    let spec = world.demo_spec(json!({"ports": [{"hostPort": 7000}]}));
    let fleet = json!({"strategy": {"rollingUpdate": {"maxSurge": 0}}, "template": {"spec": spec}});

    let refusal = world.post::<Fleet>("", json!({"metadata": {"name": "bad"}, "spec": fleet})).await.unwrap_err();

    let expected = [
        "spec.strategy.rollingUpdate.maxSurge",
        "spec.template.spec.ports[0].containerPort",
        "spec.template.spec.ports[0].hostPort",
    ];
    assert_eq!(faulty_fields(&refusal), expected);
    assert_eq!(world.list::<Fleet>().await, []);
}

#[tokio::test]
async fn the_pod_template_is_checked_against_the_whole_pod_schema() {
    let (_guard, world) = world().await;
    let spec = world.demo_spec(json!({"template": {"spec": {"containers": [{"name": "game", "args": "-v"}]}}}));
    let refusal = world.post::<GameServer>("", json!({"metadata": {"name": "bad"}, "spec": spec})).await.unwrap_err();
    assert_eq!(faulty_fields(&refusal), ["spec.template.spec.containers[0].args"]);
}

#[tokio::test]
async fn a_dry_run_gives_the_defaults_and_stores_nothing() {
    let (_guard, world) = world().await;
    let manifest = json!({"metadata": {"name": "trial"}, "spec": world.demo_spec(json!({}))});
    let server: GameServer = world.post("dryRun=All", manifest).await.unwrap();
    assert_eq!(server.spec.container.as_deref(), Some("game"));
    assert_eq!(world.list::<GameServer>().await, []);
}

#[tokio::test]
async fn a_bad_allocation_names_each_fault() {
    let (_guard, world) = world().await;
    let spec = json!({
        "scheduling": "Sideways",
        "selectors": [{"gameServerState": "Shutdown", "matchExpressions": [{"key": "map", "operator": "In"}]}],
        "metadata": {"labels": {"map": "no spaces"}},
        "counters": {"rooms": {"action": "Increment"}},
    });
    let refusal = world.post::<GameServerAllocation>("", json!({"spec": spec})).await.unwrap_err();
    let expected = [
        "spec.counters[rooms].amount",
        "spec.metadata.labels",
        "spec.scheduling",
        "spec.selectors[0].gameServerState",
        "spec.selectors[0].matchExpressions[0].values",
    ];
    assert_eq!(faulty_fields(&refusal), expected);
}
