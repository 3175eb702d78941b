use std::{fs, future::pending};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::{admissionregistration::v1::ValidatingWebhookConfiguration, core::v1::ConfigMap};
use kube::{Api, CustomResourceExt, api::Patch, config::Kubeconfig};
use regatta_apiserver::{
    ApiServer, Verb,
    rbac::{Policy, Rbac},
    wait::{eventually, until},
};
use regatta_runtime::{Apply, Key, Manager, Webhooks};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{Greeting, GreetingSpec, install, validator};

pub(crate) fn as_deployed() -> Rbac {
    Rbac::new(Policy::from_yaml(include_str!("../rbac.yaml"), "controllers", "greeter").unwrap())
}

#[tokio::test]
async fn on_the_kit() {
    let api =
        ApiServer::builder()
            .crd(Greeting::crd())
            .validating_webhook("greeter.regatta.dev", "greetings", |review| validator().review(review));
    let api = api.start().await.unwrap();
    let rbac = as_deployed();
    greetings_are_validated_and_follow_their_template(Manager::new(rbac.client(api.client())), api.client()).await;
}

#[tokio::test]
async fn a_greeting_shows_only_what_a_watch_would_correct() {
    let api = ApiServer::builder().crd(Greeting::crd()).start().await.unwrap();
    let (rbac, (client, faults)) = (as_deployed(), api.faulty_client());
    faults.watches::<ConfigMap>().hold();
    let mut manager = Manager::new(rbac.client(client));
    install(&mut manager);
    tokio::spawn(manager.run(pending()));
    until("the ConfigMaps are listed", async || faults.requests::<ConfigMap>(Verb::List).count() > 0).await;
    let map = serde_json::from_value(json!({"metadata": {"name": "words"}, "data": {"template": "Hi"}})).unwrap();
    Api::<ConfigMap>::default_namespaced(api.client()).create(&Default::default(), &map).await.unwrap();
    let greetings = Api::<Greeting>::default_namespaced(api.client());
    let greeting = Greeting::new("ann", GreetingSpec { config_map: "words".into(), name: "Ann".into() });
    greetings.create(&Default::default(), &greeting).await.unwrap();
    let message = async || greetings.get("ann").await.unwrap().status.map(|status| status.message);
    assert_eq!(eventually("it has a status", &message).await, None);

    faults.watches::<ConfigMap>().release();
    until("the message shows", async || message().await == Some(Some("Hi".into()))).await;

    let outdated = Patch::Merge(json!({"status": {"message": "outdated"}}));
    greetings.patch_status("ann", &Default::default(), &outdated).await.unwrap();
    until("the message is back", async || message().await == Some(Some("Hi".into()))).await;
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn on_a_cluster() {
    if std::env::var_os("REGATTA_TEST_CLUSTER").is_none() {
        return eprintln!("skipped: the API server must reach this test on loopback");
    }
    let file = Kubeconfig::read_from(std::env::var_os("REGATTA_TEST_KUBECONFIG").unwrap()).unwrap();
    let client =
        kube::Client::try_from(kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap()).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let certificate = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(folder.path().join("tls.crt"), certificate.cert.pem()).unwrap();
    fs::write(folder.path().join("tls.key"), certificate.signing_key.serialize_pem()).unwrap();
    let webhook = json!({
        "name": "validate.greeter.regatta.dev",
        "rules": [{"apiGroups": ["greeter.regatta.dev"], "apiVersions": ["v1"], "resources": ["greetings"], "operations": ["CREATE", "UPDATE"]}],
        "clientConfig": {
            "url": format!("https://{}/validate", listener.local_addr().unwrap()),
            "caBundle": BASE64_STANDARD.encode(certificate.cert.pem()),
        },
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    });
    let configuration =
        serde_json::from_value(json!({"metadata": {"name": "greeter"}, "webhooks": [webhook]})).unwrap();

    let mut manager = Manager::new(client.clone());
    manager.client("test").apply(&Greeting::crd(), Apply::new()).await.unwrap();
    manager.client("test").apply::<ValidatingWebhookConfiguration>(&configuration, Apply::new()).await.unwrap();
    manager.serve_webhooks(Webhooks::new(listener, folder.path()).unwrap().route("/validate", validator()));
    greetings_are_validated_and_follow_their_template(manager, client).await;
}

async fn greetings_are_validated_and_follow_their_template(mut manager: Manager, client: kube::Client) {
    let writer = Manager::new(client.clone()).client("test");
    install(&mut manager);
    tokio::spawn(manager.run(pending()));
    let greetings = Api::<Greeting>::default_namespaced(client);
    let greeting = |name: &str| Greeting::new("ann", GreetingSpec { config_map: "words".into(), name: name.into() });
    let trial = kube::api::PostParams { dry_run: true, ..Default::default() };
    let shows = async |message: Option<&str>, ready: &str| {
        let status = greetings.get("ann").await.unwrap().status;
        status.is_some_and(|status| status.message.as_deref() == message && status.conditions[0].status == ready)
    };

    // A cluster takes a moment to serve a new kind, and to call a new webhook.
    until("the webhook refuses a blank name", async || {
        greetings.create(&trial, &greeting(" ")).await.is_err_and(|error| error.to_string().contains("blank"))
    })
    .await;
    greetings.create(&Default::default(), &greeting("Ann")).await.unwrap();
    until("the status has no message", async || shows(None, "False").await).await;

    for (template, expected) in [("Hello, {name}", "Hello, Ann"), ("Hi {name}!", "Hi Ann!")] {
        let map = json!({"metadata": {"name": "words", "namespace": "default"}, "data": {"template": template}});
        writer.apply::<ConfigMap>(&serde_json::from_value(map).unwrap(), Apply::new()).await.unwrap();
        until("the message shows", async || shows(Some(expected), "True").await).await;
    }

    let renamed = greetings.patch("ann", &Default::default(), &Patch::Merge(json!({"spec": {"name": "Bob"}}))).await;
    assert!(renamed.unwrap_err().to_string().contains("cannot be changed"));
    greetings.delete("ann", &Default::default()).await.unwrap();
    writer.delete(&writer.get_live::<ConfigMap>(&Key::new("default", "words")).await.unwrap().unwrap()).await.unwrap();
}
