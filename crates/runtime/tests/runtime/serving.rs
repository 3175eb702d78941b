use std::{
    fs,
    net::SocketAddr,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt};
use regatta_apiserver::{ApiServer, Verb, wait::until};
use regatta_runtime::{Admission, Endpoints, Webhook, Webhooks, prometheus_client::metrics::counter::Counter};
use rustls::{ClientConfig, RootCertStore, pki_types::CertificateDer};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::oneshot,
};
use tokio_rustls::TlsConnector;

use crate::rig::{Rig, exchange, start};

async fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

async fn get(address: SocketAddr, path: &str) -> (u16, String) {
    exchange(TcpStream::connect(address).await.unwrap(), &format!("GET {path}"), "").await
}

#[tokio::test]
async fn a_manager_is_alive_before_its_caches_fill_and_ready_from_then_until_it_stops() {
    let (rig, (listener, address)) = (Rig::new().await, listener().await);
    let lists = rig.faults.requests::<ConfigMap>(Verb::List);
    lists.fail(1000, 500);
    let (mut manager, (stop, stopped), (finish, finished)) =
        (rig.manager(), oneshot::channel(), oneshot::channel::<()>());
    manager.cache::<ConfigMap>();
    manager.add_task("slow to drain", |_| finished);
    manager.serve(Endpoints::new(listener));
    let run = tokio::spawn(manager.run(async { stopped.await.unwrap() }));

    assert_eq!(get(address, "/healthz").await.0, 200);
    assert_eq!(get(address, "/readyz").await, (503, "caches: that of ConfigMap is not filled yet\n".into()));
    lists.heal();
    until("it is ready", async || get(address, "/readyz").await.0 == 200).await;
    stop.send(()).unwrap();
    until("it is stopping", async || get(address, "/readyz").await == (503, "manager: it is stopping\n".into())).await;

    finish.send(()).unwrap();
    run.await.unwrap().unwrap();
    assert!(TcpStream::connect(address).await.is_err());
}

#[tokio::test]
async fn a_user_adds_checks_paths_and_metrics() {
    let (rig, (listener, address), is_stuck) = (Rig::new().await, listener().await, Arc::new(AtomicBool::new(false)));
    let (mut manager, stuck) = (rig.manager(), is_stuck.clone());
    manager.metrics().register("greetings", "Greetings", Counter::<u64>::default());
    let endpoints = Endpoints::new(listener)
        .liveness("pump", move || if stuck.load(SeqCst) { Err("stuck") } else { Ok(()) })
        .readiness("licence", || Err("missing"))
        .route("/where", |request| async move { http::Response::new(request.uri().to_string().into()) });
    manager.serve(endpoints);
    start(manager);

    assert_eq!([get(address, "/healthz").await.0, get(address, "/nowhere").await.0], [200, 404]);
    is_stuck.store(true, SeqCst);
    assert_eq!(get(address, "/healthz").await, (503, "pump: stuck\n".into()));
    assert_eq!(get(address, "/readyz").await, (503, "licence: missing\n".into()));
    assert_eq!(get(address, "/where?a=b").await, (200, "/where?a=b".into()));
    assert!(get(address, "/metrics").await.1.contains("greetings_total 0"));
}

/// Refuses the name `bad`, and labels all else.
fn stamper() -> Webhook {
    Webhook::new(|mut admission: Admission<ConfigMap>| async move {
        admission.object.labels_mut().insert("stamped".into(), "yes".into());
        if admission.object.name_any() == "bad" { Err("not that name".into()) } else { Ok(admission) }
    })
}

#[tokio::test]
async fn the_kit_calls_a_webhook() {
    let server = ApiServer::builder().mutating_webhook("", "configmaps", |review| stamper().review(review));
    let server = server.start().await.unwrap();
    let create = async |name| {
        let map = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
        Api::<ConfigMap>::default_namespaced(server.client()).create(&Default::default(), &map).await
    };
    assert_eq!(create("good").await.unwrap().labels()["stamped"], "yes");
    assert!(create("bad").await.unwrap_err().to_string().contains("not that name"));
}

fn write_certificate(folder: &Path) -> CertificateDer<'static> {
    let made = rcgen::generate_simple_self_signed(["webhook.test".to_owned()]).unwrap();
    fs::write(folder.join("tls.crt"), made.cert.pem()).unwrap();
    fs::write(folder.join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    made.cert.into()
}

async fn post(address: SocketAddr, trusted: &CertificateDer<'static>, path: &str, body: &str) -> (u16, String) {
    let mut roots = RootCertStore::empty();
    roots.add(trusted.clone()).unwrap();
    #[allow(deprecated, reason = "ring is the one provider that the project links")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let stream = TcpStream::connect(address).await.unwrap();
    let stream =
        TlsConnector::from(Arc::new(config)).connect("webhook.test".try_into().unwrap(), stream).await.unwrap();
    exchange(stream, &format!("POST {path}"), body).await
}

#[tokio::test]
async fn webhooks_are_served_over_tls_with_the_latest_certificate_that_works() {
    let (rig, folder) = (Rig::new().await, tempfile::tempdir().unwrap());
    let missing = Webhooks::new(listener().await.0, folder.path()).err().unwrap();
    assert!(missing.to_string().starts_with("cannot use tls.crt and tls.key in"));
    let ((listener, address), first, mut manager) = (listener().await, write_certificate(folder.path()), rig.manager());
    manager.serve_webhooks(Webhooks::new(listener, folder.path()).unwrap().route("/stamp", stamper()));
    let metrics = manager.metrics();
    start(manager);

    let review = json!({"request": {"uid": "7", "operation": "CREATE", "object": {"metadata": {"name": "bad"}}}});
    let answer: Value = serde_json::from_str(&post(address, &first, "/stamp", &review.to_string()).await.1).unwrap();
    assert_eq!((&answer["response"]["uid"], &answer["response"]["allowed"]), (&json!("7"), &json!(false)));
    assert!(metrics.encode().contains(r#"controller_runtime_webhook_requests_total{webhook="/stamp",code="200"} 1"#));

    let second = write_certificate(folder.path());
    assert_eq!(post(address, &second, "/stamp", "{").await.0, 400);
    fs::write(folder.path().join("tls.key"), "half written").unwrap();
    assert_eq!(post(address, &second, "/other", "").await.0, 404);
}
