use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Pod, Service},
    rbac::v1::ClusterRole,
};
use regatta_apiserver::ApiServer;
use serde_json::json;

use crate::support::{Endpoint, merged, named, owned, pod};

#[tokio::test]
async fn an_inert_kind_is_typed_has_a_status_and_is_collected() {
    let server = ApiServer::builder().inert::<Deployment>().start().await.unwrap();
    let maps = Endpoint::core(&server.client(), "default", "configmaps");
    let deployments = Endpoint::new(&server.client(), "/apis/apps/v1/namespaces/default/deployments");
    let owner = maps.create(named("owner")).await;
    let counts = |count| json!({"spec": {"replicas": count}, "status": {"replicas": count}});
    assert_eq!(deployments.create(merged(owned("a", &[&owner]), counts(1))).await["status"], json!(null));

    deployments.patch("/a", counts(2)).await.ok();
    let reported = deployments.patch("/a/status", counts(3)).await.ok();
    let seen = [&reported["metadata"]["generation"], &reported["spec"]["replicas"], &reported["status"]["replicas"]];
    assert_eq!(seen, [2, 2, 3]);
    assert_eq!(deployments.patch("/a", json!({"spec": {"replicas": "many"}})).await.code, 422);
    let strategic = deployments.send("PATCH", "/a", "application/strategic-merge-patch+json", "{}").await;
    assert!(strategic.message().contains("does not implement strategic merge"), "{strategic:?}");

    maps.delete("/owner").await.ok();
    deployments.until_gone("/a").await;
}

#[tokio::test]
async fn scope_names_and_generation_follow_the_kind() {
    let server = ApiServer::builder().inert::<ClusterRole>().inert::<Service>().inert::<Pod>().start().await.unwrap();
    let client = server.client();
    let roles = Endpoint::new(&client, "/apis/rbac.authorization.k8s.io/v1/clusterroles");
    roles.create(named("system:reader")).await;
    assert_eq!(roles.get("/system:reader/status").await.code, 404);
    let service = Endpoint::core(&client, "default", "services").create(named("a")).await;
    assert_eq!(service["metadata"]["generation"], json!(null));
    let pod = Endpoint::core(&client, "default", "pods").create(pod("a")).await;
    assert_eq!(pod["status"]["phase"], "Pending", "Pods keep their own rules");
}
