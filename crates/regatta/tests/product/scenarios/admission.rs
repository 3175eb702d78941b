use regatta_api::{Fleet, GameServer, GameServerAllocation, GameServerState};
use serde_json::json;

use super::{world, world_with_terminal};
use crate::{terminal::Terminal, world::faulty_fields};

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

#[tokio::test]
async fn fractions_nulls_and_empty_files_are_taken_as_by_kubectl() {
    let (_guard, world, terminal) = world_with_terminal().await;
    let fleet = |name, cpu| {
        let mut spec = world.demo_spec(json!({}));
        spec["template"]["spec"]["containers"][0]["resources"] =
            json!({"limits": {"cpu": cpu}, "requests": {"cpu": 0.01}});
        let spec = json!({"replicas": 1, "template": {"spec": spec}});
        json!({"apiVersion": "agones.dev/v1", "kind": "Fleet", "metadata": {"name": name}, "spec": spec})
    };
    terminal.write("all/half.json", fleet("half", json!(0.5)).to_string());
    terminal
        .write("all/nulls.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: n1, labels: {a: }}\ndata: {b: }");
    terminal.write("all/empty.yaml", "# A template that came to nothing.\n");

    Terminal::new().ok(&format!("validate -f {}/all", terminal.home().display())).await;
    assert_eq!(terminal.ok("apply -f all").await, "fleet/half created\nconfigmap/n1 created\n");
    assert_eq!(terminal.ok("apply -f all").await, "fleet/half unchanged\nconfigmap/n1 unchanged\n");

    let server = json!(world.settles("half", 1, 0).await[0]);
    assert_eq!(server["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["cpu"], 0.5);
    for cpu in [json!(true), json!({"a": 1}), json!(-0.5)] {
        assert_eq!(world.post::<Fleet>("", fleet("bad", cpu)).await.unwrap_err().code, 422);
    }
}

#[tokio::test]
async fn an_allocation_is_never_found_by_name_so_applying_one_allocates() {
    let (_guard, world, terminal) = world_with_terminal().await;
    world.dev_server("solo", json!({"map": "harbour"})).await;
    terminal.write("a.yaml", "apiVersion: allocation.agones.dev/v1\nkind: GameServerAllocation\nmetadata: {name: one}");

    assert_eq!(terminal.ok("apply -f a.yaml").await, "gameserverallocation/one allocated solo at 192.0.2.1:7654\n");
    terminal.run("apply -f a.yaml").await.assert(3, &["gameserverallocation/one got no server\n"]);

    assert_eq!(world.get::<GameServer>("solo").await.state(), GameServerState::Allocated);
    assert!(world.api::<GameServerAllocation>().get_opt("one").await.unwrap().is_none());
}

#[tokio::test]
async fn an_allocation_that_repeats_a_key_is_refused_by_name() {
    let (_guard, world) = world().await;
    let body = r#"{"apiVersion": "allocation.agones.dev/v1", "kind": "GameServerAllocation",
        "spec": {"selectors": [{"matchLabels": {"map": "ice"}}], "selectors": [{}]}}"#;
    let request = http::Request::post(world.api::<GameServerAllocation>().resource_url());
    let request = request.header("content-type", "application/json").body(body.into()).unwrap();
    let refusal = world.client.request_text(request).await.unwrap_err();
    assert!(matches!(&refusal, kube::Error::Api(status) if status.message.contains(r#"duplicate key "selectors""#)));
}

#[tokio::test]
async fn a_refused_allocation_quotes_a_bounded_part() {
    let (_guard, world) = world().await;
    let spec = json!({"metadata": {"labels": {"map": "m".repeat(1 << 19)}}});
    let refusal = world.post::<GameServerAllocation>("", json!({"spec": spec})).await.unwrap_err();
    assert_eq!(faulty_fields(&refusal), ["spec.metadata.labels"]);
    assert!(json!(refusal).to_string().len() < 4 << 10);
}

#[tokio::test]
async fn a_server_that_is_applied_again_is_unchanged_and_a_change_says_that_it_misses_the_game() {
    let (_guard, world, terminal) = world_with_terminal().await;
    let ports = json!([{"name": "default", "containerPort": 7654}, {"name": "b", "portPolicy": "Passthrough", "protocol": "TCPUDP"}]);
    let spec = world.demo_spec(json!({"ports": ports, "counters": {"rooms": {"capacity": 4}}}));
    let mut server =
        json!({"apiVersion": "agones.dev/v1", "kind": "GameServer", "metadata": {"name": "solo"}, "spec": spec});
    terminal.write("solo.json", server.to_string());
    terminal.ok("apply -f solo.json").await;
    let running = world.reaches("solo", GameServerState::Ready).await;

    let again = terminal.run("apply -f solo.json").await;
    assert!(again.out == "gameserver/solo unchanged\n" && !again.err.contains("warning"), "{again:#?}");
    // This is what `kubectl apply` sends.
    let patched = world.patch::<GameServer>("solo", json!({"spec": {"ports": ports}})).await;
    assert_eq!((&patched.spec, patched.metadata.generation), (&running.spec, running.metadata.generation));

    server["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "MAP", "value": "harbour"}]);
    terminal.write("solo.json", server.to_string());
    terminal.run("apply -f solo.json").await.assert(0, &["configured", "warning: the running game is not changed"]);
    assert_eq!(world.get::<GameServer>("solo").await.spec.ports, running.spec.ports);
}
