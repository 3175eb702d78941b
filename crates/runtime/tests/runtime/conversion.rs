use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::{
    Api, CustomResourceExt,
    api::{Patch, PatchParams},
    core::crd::merge_crds,
};
use regatta_apiserver::{ApiServer, Builder};
use regatta_runtime::{Conversion, Manager, Webhooks};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::rig::start;

macro_rules! version {
    ($module:ident, $name:tt, $field:ident: $type:ty) => {
        mod $module {
            #[derive(
                kube::CustomResource, Clone, Debug, Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
            )]
            #[kube(group = "test.regatta.dev", version = $name, kind = "Timer", namespaced)]
            #[serde(default)]
            pub(super) struct TimerSpec {
                pub(super) $field: $type,
            }
        }
    };
}
version!(v1, "v1", minutes: i32);
version!(v2, "v2", seconds: i32);
version!(v3, "v3", time: String);

impl From<v1::Timer> for v2::Timer {
    fn from(timer: v1::Timer) -> Self {
        assert!(timer.spec.minutes >= 0, "on purpose");
        Self { metadata: timer.metadata, spec: v2::TimerSpec { seconds: timer.spec.minutes * 60 } }
    }
}

impl From<v2::Timer> for v1::Timer {
    fn from(timer: v2::Timer) -> Self {
        Self { metadata: timer.metadata, spec: v1::TimerSpec { minutes: timer.spec.seconds / 60 } }
    }
}

impl TryFrom<v3::Timer> for v2::Timer {
    type Error = &'static str;

    fn try_from(timer: v3::Timer) -> Result<Self, Self::Error> {
        let seconds = timer.spec.time.strip_suffix('s').and_then(|number| number.parse().ok()).ok_or("not a time")?;
        Ok(Self { metadata: timer.metadata, spec: v2::TimerSpec { seconds } })
    }
}

impl From<v2::Timer> for v3::Timer {
    fn from(timer: v2::Timer) -> Self {
        Self { metadata: timer.metadata, spec: v3::TimerSpec { time: format!("{}s", timer.spec.seconds) } }
    }
}

fn conversion() -> Conversion<v2::Timer> {
    Conversion::hub().spoke::<v1::Timer>().spoke::<v3::Timer>()
}

/// It stores a spoke, so a write of the other goes through the hub.
fn with_timers(client_config: Value) -> Builder {
    let mut crd = merge_crds(vec![v1::Timer::crd(), v2::Timer::crd(), v3::Timer::crd()], "v1").unwrap();
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client_config});
    crd.spec.conversion = serde_json::from_value(json!({"strategy": "Webhook", "webhook": webhook})).unwrap();
    ApiServer::builder().crd(crd)
}

async fn converts_between_all_versions(server: &ApiServer) {
    let create = async |name, time: &str| {
        let timer = v3::Timer::new(name, v3::TimerSpec { time: time.into() });
        Api::<v3::Timer>::default_namespaced(server.client()).create(&Default::default(), &timer).await
    };
    assert_eq!(create("a", "120s").await.unwrap().spec.time, "120s");
    assert_eq!(Api::<v1::Timer>::default_namespaced(server.client()).get("a").await.unwrap().spec.minutes, 2);
    assert_eq!(Api::<v2::Timer>::default_namespaced(server.client()).get("a").await.unwrap().spec.seconds, 120);
    assert!(create("b", "soon").await.unwrap_err().to_string().contains("not a time"));
}

#[tokio::test]
async fn the_kit_calls_a_conversion() {
    let builder = with_timers(json!({"service": {"namespace": "system", "name": "timers"}}));
    let builder = builder.conversion_webhook("test.regatta.dev", "timers", |review| conversion().review(review));
    converts_between_all_versions(&builder.start().await.unwrap()).await;
}

#[tokio::test]
async fn a_manager_can_move_its_apply_to_another_version() {
    let builder = with_timers(json!({"service": {"namespace": "system", "name": "timers"}}));
    let builder = builder.conversion_webhook("test.regatta.dev", "timers", |review| conversion().review(review));
    let (server, manager) = (builder.start().await.unwrap(), PatchParams::apply("m"));

    let old = Patch::Apply(v1::Timer::new("a", v1::TimerSpec { minutes: 2 }));
    Api::<v1::Timer>::default_namespaced(server.client()).patch("a", &manager, &old).await.unwrap();
    let new = Patch::Apply(v2::Timer::new("a", v2::TimerSpec { seconds: 120 }));
    let applied = Api::<v2::Timer>::default_namespaced(server.client()).patch("a", &manager, &new).await.unwrap();

    assert_eq!(applied.spec.seconds, 120);
}

#[tokio::test]
async fn a_manager_serves_a_conversion_over_tls() {
    let (folder, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    fs::write(folder.path().join("tls.crt"), made.cert.pem()).unwrap();
    fs::write(folder.path().join("tls.key"), made.signing_key.serialize_pem()).unwrap();
    let url = format!("https://{}/convert", listener.local_addr().unwrap());
    let server = with_timers(json!({"url": url, "caBundle": BASE64_STANDARD.encode(made.cert.pem())}));
    let server = server.start().await.unwrap();

    let mut manager = Manager::new(server.client());
    manager.serve_webhooks(Webhooks::new(listener, folder.path()).unwrap().conversion("/convert", conversion()));
    start(manager);
    converts_between_all_versions(&server).await;
}

#[tokio::test]
async fn what_cannot_be_converted_fails_the_review_and_names_the_cause() {
    let request = |version: &str, kind: &str, spec: Value| {
        let api_version = format!("test.regatta.dev/{version}");
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, "spec": spec});
        json!({"request": {"uid": "7", "desiredAPIVersion": "test.regatta.dev/v2", "objects": [object]}})
    };
    for (review, cause) in [
        (json!([]), "no request.objects"),
        (json!({"request": {"objects": [1]}}), "it is a null"),
        (request("v1", "Clock", json!({"minutes": 1})), "this webhook converts a Timer"),
        (request("v9", "Timer", json!({})), "neither the hub nor a spoke"),
        (request("v1", "Timer", json!({"minutes": "two"})), "invalid type"),
        (request("v1", "Timer", json!({"minutes": -1})), "the conversion panicked"),
    ] {
        let result = conversion().review(review).await["response"]["result"].take();
        assert!(result["status"] == "Failure" && result["message"].as_str().unwrap().contains(cause), "{result}");
    }
}
