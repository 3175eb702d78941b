use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use regatta_apiserver::{ApiServer, Faults, Verb};
use serde_json::json;

use crate::support::{Endpoint, named, version, with_timeout};

struct Rig {
    honest: Endpoint,
    faulty: Endpoint,
    typed: Api<ConfigMap>,
    faults: Faults,
    _server: ApiServer,
}

async fn rig() -> Rig {
    let server = ApiServer::builder().start().await.unwrap();
    let (client, faults) = server.faulty_client();
    let [honest, faulty] = [&server.client(), &client].map(|client| Endpoint::core(client, "default", "configmaps"));
    Rig { honest, faulty, typed: Api::default_namespaced(client), faults, _server: server }
}

#[tokio::test]
async fn faults_strike_in_order_and_only_their_own_client_verb_and_kind() {
    let rig = rig().await;
    rig.faults.requests::<Secret>(Verb::Create).fail(1, 500);
    let patches = rig.faults.requests::<ConfigMap>(Verb::Patch);
    patches.conflict(2).fail(0, 500).fail(usize::MAX, 429);
    let created = rig.faulty.create(named("a")).await;
    rig.honest.patch("/a", json!({})).await.ok();

    let edit = async || rig.faulty.patch("/a", json!({"data": {"k": "v"}})).await;
    for reason in ["Conflict", "Conflict", "TooManyRequests", "TooManyRequests"] {
        assert_eq!(edit().await.body["reason"], reason);
    }
    assert_eq!(rig.honest.get("/a").await.ok(), created);
    let mut fifth = Box::pin(patches.wait_for_count(5));
    assert!((&mut fifth).now_or_never().is_none());
    patches.heal();
    edit().await.ok();
    with_timeout(fifth).await;
    assert_eq!(patches.count(), 5);
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_has_landed() {
    let rig = rig().await;
    rig.faults.requests::<ConfigMap>(Verb::Create).lose_reply(1);
    let outcome = rig.typed.create(&Default::default(), &serde_json::from_value(named("a")).unwrap()).await;
    assert!(matches!(outcome, Err(kube::Error::Service(_))), "{outcome:?}");
    rig.honest.get("/a").await.ok();
}

#[tokio::test(start_paused = true)]
async fn held_events_arrive_in_order_once_released() {
    let rig = rig().await;
    let mut watch = rig.faulty.watch("").await;
    rig.faults.watches::<ConfigMap>().hold();
    let created = [rig.honest.create(named("a")).await, rig.honest.create(named("b")).await];
    assert!(tokio::time::timeout(std::time::Duration::from_secs(10), watch.next()).await.is_err());
    rig.faults.watches::<ConfigMap>().release();
    assert_eq!([watch.expect("ADDED").await, watch.expect("ADDED").await], created);
}

#[tokio::test]
async fn a_disconnected_watch_fails_and_can_resume() {
    let rig = rig().await;
    let since = version(&rig.honest.create(named("a")).await).to_string();
    let mut events = rig.typed.watch(&Default::default(), &since).await.unwrap().boxed();
    rig.faults.watches::<ConfigMap>().disconnect();
    let missed = rig.honest.create(named("b")).await;
    assert!(with_timeout(events.next()).await.unwrap().is_err());
    assert_eq!(rig.faulty.watch(&format!("resourceVersion={since}")).await.expect("ADDED").await, missed);
}

#[tokio::test]
async fn an_expired_watch_loses_what_was_held_and_cannot_resume_before_a_list() {
    let rig = rig().await;
    let resume = format!("resourceVersion={}", version(&rig.honest.create(named("a")).await));
    let mut watch = rig.faulty.watch(&resume).await;
    let watches = rig.faults.watches::<ConfigMap>();
    watches.hold();
    rig.honest.delete("/a").await.ok();
    watches.expire();
    watches.release();
    assert_eq!(watch.expect("ERROR").await["code"], 410);
    assert_eq!(watch.next().await, None);
    assert_eq!(rig.faulty.watch(&resume).await.expect("ERROR").await["code"], 410);

    let listed = version(&rig.faulty.get("").await.ok());
    let created = rig.honest.create(named("b")).await;
    assert_eq!(rig.faulty.watch(&format!("resourceVersion={listed}")).await.expect("ADDED").await, created);
}
