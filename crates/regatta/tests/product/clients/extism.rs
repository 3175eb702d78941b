use std::{fs, net::Ipv4Addr};

use regatta_api::FleetAutoscaler;
use ring::digest::{SHA256, digest};
use serde_json::json;

use crate::{daemon::Daemon, web::Web};

const MODULE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/wasm-scaler/build/scaler.wasm");

#[tokio::test]
#[ignore = "needs `npm ci && npm run build` in tests/wasm-scaler"]
async fn a_module_built_with_an_official_pdk_drives_a_fleet_if_its_hash_matches() {
    let module = fs::read(MODULE).unwrap();
    let hash: String = digest(&SHA256, &module).as_ref().iter().map(|byte| format!("{byte:02X}")).collect();
    let web = Web::start(Ipv4Addr::LOCALHOST.into(), false, move |_| Some(module.clone())).await;
    let (_daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 0, world.demo_spec(json!({}))).await;

    let wasm = json!({"from": {"url": web.endpoint}, "config": {"spare": "2"}, "hash": "0".repeat(64)});
    world.autoscale("arena", json!({"type": "Wasm", "wasm": wasm})).await;
    let refusal = world.condition::<FleetAutoscaler>("arena", "AbleToScale", "PolicyFailed").await;
    assert!(refusal.contains("hash mismatch"), "{refusal}");

    world.patch::<FleetAutoscaler>("arena", json!({"spec": {"policy": {"wasm": {"hash": hash}}}})).await;
    world.settles("arena", 2, 0).await;
    let fetches = web.requests();
    world.allocate("arena").await;
    world.settles("arena", 2, 1).await;
    assert_eq!(web.requests(), fetches);
}
