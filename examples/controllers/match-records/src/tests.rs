use std::{
    future::pending,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, api::Patch, config::Kubeconfig};
use regatta_api::GameServer;
use regatta_apiserver::{
    ApiServer,
    rbac::{Policy, Rbac},
    wait::until,
};
use regatta_runtime::{Endpoints, Manager};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc};

use crate::service::WebService;

const RECORD_NAME: &str = "recorded.match-records.regatta.dev";

pub(crate) fn as_deployed() -> Rbac {
    Rbac::new(Policy::from_yaml(include_str!("../rbac.yaml"), "controllers", "match-records").unwrap())
}

#[tokio::test]
async fn a_record_follows_its_match_and_goes_once_the_service_has_heard_of_the_end() {
    let kit = ApiServer::builder().crds(regatta_api::crds()).start().await.unwrap();
    let client = cluster().await.unwrap_or_else(|| kit.client());
    let servers = Api::<GameServer>::default_namespaced(client.clone());
    let records = Api::<ConfigMap>::default_namespaced(client.clone());

    // The manager's own port stands in for the service, which fails at first.
    let (listener, (note, mut reports), is_up) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::unbounded_channel(), AtomicBool::new(false));
    let rbac = as_deployed();
    let mut manager = Manager::new(rbac.client(client)).namespaces(["default"]);
    let url = format!("http://{}/ended", listener.local_addr().unwrap());
    crate::install(&mut manager, WebService::at(url.parse().unwrap()));
    manager.serve(Endpoints::new(listener).route("/ended", move |request| {
        note.send(serde_json::from_slice::<Value>(request.body()).unwrap()).unwrap();
        let status = if is_up.swap(true, SeqCst) { 200 } else { 503 };
        async move { http::Response::builder().status(status).body("".into()).unwrap() }
    }));
    tokio::spawn(manager.run(pending()));

    let server = json!({
        "metadata": {"name": "recorded", "annotations": {"agones.dev/dev-address": "192.0.2.1"}},
        "spec": {"ports": [{"portPolicy": "Static", "hostPort": 7654}], "template": {"spec": {"containers": [{"name": "game", "image": "none"}]}}},
        "status": {"state": "Allocated"},
    });
    let server = servers.create(&Default::default(), &serde_json::from_value(server).unwrap()).await.unwrap();
    let record = async || records.get_opt(RECORD_NAME).await.unwrap();
    until("the record exists", async || record().await.is_some()).await;
    records.patch(RECORD_NAME, &Default::default(), &Patch::Merge(json!({"data": {"score": "3:1"}}))).await.unwrap();
    servers
        .patch("recorded", &Default::default(), &Patch::Merge(json!({"metadata": {"labels": {"map": "dust"}}})))
        .await
        .unwrap();
    until("the record has the label", async || record().await.unwrap().data.unwrap()["labels"].contains("dust")).await;
    assert!(reports.is_empty());

    servers.delete("recorded", &Default::default()).await.unwrap();

    until("the record is gone", async || record().await.is_none()).await;
    let expected =
        json!({"server": "default/recorded", "uid": server.uid(), "labels": r#"{"map":"dust"}"#, "score": "3:1"});
    assert_eq!([reports.try_recv().unwrap(), reports.try_recv().unwrap()], [expected.clone(), expected]);
}

/// A cluster, if `cargo xtask e2e` names one.
async fn cluster() -> Option<kube::Client> {
    let file = Kubeconfig::read_from(std::env::var_os("REGATTA_TEST_KUBECONFIG")?).unwrap();
    Some(kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap().try_into().unwrap())
}
