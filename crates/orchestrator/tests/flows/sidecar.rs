//! The real SDK server, with the rights that the chart gives it.

use regatta_api::GameServerState;
use regatta_apiserver::{rbac::Rbac, wait::until};
use regatta_sidecar::{
    Sidecar,
    proto::{Empty, sdk_client::SdkClient},
};

use crate::{chart, rig::Rig, transport::KubeTransport};

#[tokio::test]
async fn a_game_allocates_itself_with_the_charts_rights_and_needs_all_but_the_one_for_agones() {
    let rig = Rig::new().await;
    let _orchestrator = rig.orchestrator();
    rig.ready_server("a", "n1").await;
    let rbac = Rbac::new(chart::sidecar());
    let transport = Box::new(KubeTransport(rbac.client(rig.0.client())));
    let sidecar = Sidecar::with_transport("default".into(), "a".into(), transport);
    let running = sidecar.clone();
    tokio::spawn(async move { running.run_without_ports().await });
    let channel =
        tower::service_fn(|request| async { Ok::<_, tower::BoxError>(sidecar.clone().answer_grpc(request).await) });

    SdkClient::new(channel).allocate(Empty {}).await.unwrap();

    rig.reaches("a", GameServerState::Allocated).await;
    until("it has made each kind of request", async || rbac.unused() == ["patch events in default"]).await;
}
