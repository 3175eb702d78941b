use k8s_openapi::api::{
    core::v1::Pod,
    rbac::v1::{Role, RoleBinding},
};
use kube::{ResourceExt, api::DeleteParams, config::Kubeconfig};
use regatta_api::{GameServerRecord, record::log_path};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{SYSTEM, healthy_pair, kubeconfig, world, world_in};
use crate::{
    scenarios::{assert_log_shows_crash, crash_a_match},
    terminal::{Ran, Terminal},
    world::World,
};

async fn allow_ann(world: &World, role: &str, rules: Value) {
    world.post::<Role>("", json!({"metadata": {"name": role}, "rules": rules})).await.unwrap();
    let binding = json!({
        "metadata": {"name": role},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "ann"}],
    });
    world.post::<RoleBinding>("", binding).await.unwrap();
}

fn anns_kubeconfig() -> NamedTempFile {
    let mut config = Kubeconfig::read_from(kubeconfig()).unwrap();
    for user in config.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        user.impersonate = Some("ann".into());
    }
    let file = NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &config).unwrap();
    file
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn the_log_of_a_crash_outlives_both_replicas_and_needs_the_right_to_read_a_pods_log() {
    let ((_scratch, world), system) = (world().await, world_in(SYSTEM).await);
    let replicas = healthy_pair().await.map(|pod| pod.name_any());
    let server = crash_a_match(&world).await;
    world.gone::<Pod>(&server).await;

    for name in &replicas {
        system.api::<Pod>().delete(name, &DeleteParams::default()).await.unwrap();
    }
    for name in &replicas {
        system.gone::<Pod>(name).await;
    }
    healthy_pair().await;

    assert_log_shows_crash(&Terminal::of(kubeconfig(), &world.namespace), &server).await;

    let kubeconfig = anns_kubeconfig();
    let ann = Terminal::of(kubeconfig.path(), &world.namespace);
    let groups = ["agones.dev", "allocation.agones.dev", "regatta.dev"];
    let all_but_logs = json!([
        {"apiGroups": groups, "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
    ]);
    allow_ann(&world, "records", all_but_logs).await;
    until("Ann may read the record", async || ann.run("get servers --ended").await.out.contains(&server)).await;
    let refused = ann.run(&format!("logs {server}")).await;
    refused.assert(1, &["pods/log"]);
    assert_eq!(refused.out, "");
    // The command may have given up at the Pod's own log.
    let record = world.list::<GameServerRecord>().await.remove(0).name_any();
    let path = log_path(&world.namespace, &record);
    let mut kubectl = ann.program("kubectl");
    kubectl.args(["get", "--raw", &path]);
    Ran::of(kubectl).await.assert(1, &["Forbidden", "pods/log"]);

    allow_ann(&world, "logs", json!([{"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}])).await;
    until("the role takes effect", async || ann.run(&format!("logs {server}")).await.code == 0).await;
    assert_log_shows_crash(&ann, &server).await;
}
