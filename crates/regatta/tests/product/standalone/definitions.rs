use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;

use crate::daemon::Daemon;

#[tokio::test]
async fn regattas_own_kinds_keep_their_storage_version() {
    let (_daemon, world) = Daemon::started(&[]).await;
    let definitions = Api::<CustomResourceDefinition>::all(world.api::<regatta_api::Fleet>().into_client());
    let mut moved = definitions.get("fleetautoscalers.autoscaling.agones.dev").await.unwrap();
    let mut second = moved.spec.versions[0].clone();
    second.name = "v2".into();
    moved.spec.versions[0].storage = false;
    moved.spec.versions.push(second);

    let refusal = definitions.replace("fleetautoscalers.autoscaling.agones.dev", &Default::default(), &moved).await;

    assert!(refusal.unwrap_err().to_string().contains("must be stored as v1"));
}
