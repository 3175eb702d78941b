//! What starting a server costs the API, in counts that do not depend on timing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use GameServerState::Ready;
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{Fleet, GameServerState};
use regatta_apiserver::wait::until;
use serde_json::json;

use crate::rig::{FLEET, Rig, server_spec};

const SERVERS: usize = 40;

#[tokio::test]
async fn a_server_takes_four_writes_of_the_orchestrator_and_none_conflicts() {
    let rig = Rig::with_cast().await;
    let writes = Arc::new(Mutex::new(BTreeMap::<String, usize>::new()));
    let counted = writes.clone();
    let _orchestrator = rig.orchestrator_behind(move |direct, request| {
        let (counted, method) = (counted.clone(), request.method().clone());
        let resource = request.uri().path().split('/').find(|part| ["gameservers", "pods"].contains(part));
        let resource = resource.filter(|_| method != http::Method::GET).map(str::to_owned);
        async move {
            let reply = direct.send(request).await?;
            if let Some(resource) = resource {
                *counted.lock().entry(format!("{method} {resource} {}", reply.status().as_u16())).or_default() += 1;
            }
            Ok(reply)
        }
    });
    let mut spec = server_spec("");
    spec["ports"] = json!([{"containerPort": 7654}]);
    let template = json!({"metadata": {"labels": {"build": "1"}}, "spec": spec});

    rig.create::<Fleet>(FLEET, json!({"replicas": SERVERS, "template": template})).await;

    let servers = rig.settles(&[("1", Ready, SERVERS)]).await;
    let expected =
        [("PATCH gameservers 200", 2 * SERVERS), ("POST gameservers 201", SERVERS), ("POST pods 201", SERVERS)];
    assert_eq!(*writes.lock(), expected.map(|(write, count)| (write.to_owned(), count)).into());
    assert!(servers.iter().all(|server| server.managed_fields().is_empty()));
    let ports = BTreeSet::from_iter(servers.iter().map(|server| server.spec.ports[0].host_port.unwrap()));
    assert_eq!(ports.len(), SERVERS);
}

#[tokio::test]
async fn a_name_that_is_taken_costs_one_more_write_and_is_no_failure() {
    let rig = Rig::with_cast().await;
    let is_first = Arc::new(AtomicBool::new(true));
    let _orchestrator = rig.orchestrator_behind(move |direct, request| {
        let creates = request.method() == http::Method::POST && request.uri().path().ends_with("gameservers");
        let clashes = creates && is_first.swap(false, SeqCst);
        async move {
            if !clashes {
                return Ok(direct.send(request).await?);
            }
            let refusal = json!({"status": "Failure", "reason": "AlreadyExists", "code": 409}).to_string();
            Ok(http::Response::builder().status(409).body(refusal.into_bytes().into()).unwrap())
        }
    });

    rig.create_fleet(1).await;

    // No Event overtakes a warning.
    let has_event = async |reason| rig.list::<Event>().await.iter().any(|it| it.reason.as_deref() == Some(reason));
    until("the Event is stored", async || has_event("SuccessfulCreate").await).await;
    assert!(!has_event("FailedCreate").await);
}
