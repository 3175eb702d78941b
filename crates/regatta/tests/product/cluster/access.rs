use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use regatta_api::{GameServer, GameServerAllocation, GameServerState};
use regatta_apiserver::wait::until;
use serde_json::json;

use super::{SYSTEM, config, healthy_pair, run, world};
use crate::world::World;

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_user_may_allocate_only_where_a_role_says_so() {
    let ((_allowed, allowed), (_denied, denied)) = (world().await, world().await);
    denied.dev_server("theirs", json!({})).await;
    let rule =
        json!({"apiGroups": ["allocation.agones.dev"], "resources": ["gameserverallocations"], "verbs": ["create"]});
    allowed.post::<Role>("", json!({"metadata": {"name": "matchmaker"}, "rules": [rule]})).await.unwrap();
    let binding = json!({
        "metadata": {"name": "matchmaker"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "matchmaker"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "matchmakers"}],
    });
    allowed.post::<RoleBinding>("", binding).await.unwrap();

    let mut config = config().await;
    config.auth_info.impersonate = Some("ann".into());
    config.auth_info.impersonate_groups = Some(vec!["matchmakers".into()]);
    let allocate_in = async |world: &World| {
        let ann = World::new(config.clone().try_into().unwrap(), &world.namespace, json!({}));
        ann.post::<GameServerAllocation>("", json!({})).await.map_or_else(|refusal| refusal.code, |_| 201)
    };

    until("the role takes effect", async || allocate_in(&allowed).await == 201).await;
    assert_eq!(allocate_in(&denied).await, 403);
    assert_eq!(denied.get::<GameServer>("theirs").await.state(), GameServerState::Ready);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn only_a_server_that_regatta_has_filled_in_skips_the_webhooks() {
    let (_scratch, world) = world().await;
    let mut config = config().await;
    config.auth_info.impersonate = Some(format!("system:serviceaccount:{SYSTEM}:regatta"));
    let regatta = World::new(config.try_into().unwrap(), &world.namespace, json!({}));
    let create = async |caller: &World, status| {
        let template = json!({"spec": {"containers": [{"name": "game", "image": "game"}]}});
        let spec = json!({"ports": [{"portPolicy": "Static", "hostPort": 7654}], "template": template});
        let server = json!({"metadata": {"name": "no-container-port"}, "spec": spec, "status": status});
        caller.post::<GameServer>("dryRun=All", server).await.map(|server| server.spec.health).map_err(|it| it.code)
    };
    let filled_in = json!({"state": "Creating", "eviction": {"safe": "Never"}});

    assert_eq!(create(&regatta, filled_in.clone()).await, Ok(None));
    assert_eq!(create(&world, filled_in).await, Err(422));
    // A replica of the last release leaves the defaults to the webhook.
    for status in [json!({"state": "Creating"}), json!(null)] {
        assert_eq!(create(&regatta, status).await.unwrap().unwrap().period_seconds, Some(5));
    }
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn a_caller_that_reaches_a_replica_directly_gets_nothing() {
    if super::control_script().is_none() {
        return;
    }
    let (_scratch, world) = world().await;
    world.dev_server("only", json!({})).await;

    for replica in healthy_pair().await {
        // The administrator's certificate is valid, but is not the front proxy's.
        for shows_certificate in [false, true] {
            let mut config = config().await;
            config.cluster_url =
                format!("https://{}:8081", replica.status.clone().unwrap().pod_ip.unwrap()).parse().unwrap();
            config.accept_invalid_certs = true;
            if !shows_certificate {
                config.auth_info = Default::default();
                config.auth_info.token = Some("a-guess".to_owned().into());
            }
            let claims = [("x-remote-user", "admin"), ("x-remote-group", "system:masters")];
            config.headers = claims.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).into();
            let allocations = kube::Api::namespaced(config.try_into().unwrap(), &world.namespace);

            match allocations.create(&Default::default(), &GameServerAllocation::default()).await.unwrap_err() {
                kube::Error::Api(status) => assert_eq!(status.code, 401),
                handshake => assert!(shows_certificate, "{handshake}"),
            }
        }
    }
    assert_eq!(world.get::<GameServer>("only").await.state(), GameServerState::Ready);
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_standby_forwards_allocations_to_the_leader() {
    let ((_scratch, world), [leader, standby]) = (world().await, healthy_pair().await);
    let line = format!("forwarding allocations to the leader at {}:8081", leader.status.unwrap().pod_ip.unwrap());
    let system = super::world_in(super::SYSTEM).await;

    until("a request has come to the standby", async || {
        world.request(json!({})).await;
        system.logs(standby.metadata.name.as_deref().unwrap(), "regatta").await.contains(&line)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn kubectl_knows_the_allocation_kind() {
    healthy_pair().await;
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/allocation.yaml");
    assert!(
        run("kubectl", &["create", "--dry-run=server", "-o", "yaml", "-f", example])
            .await
            .contains("state: UnAllocated")
    );
    until("the API server has fetched the schema", async || {
        run("kubectl", &["get", "--raw", "/openapi/v3"]).await.contains("allocation.agones.dev")
    })
    .await;
    assert!(run("kubectl", &["explain", "gsa.spec"]).await.contains("selectors"));
}
