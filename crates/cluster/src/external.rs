//! A replica outside the cluster has no Pod for the Service to select, so it lists itself.

use std::net::SocketAddr;

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams},
};
use regatta_runtime::Shutdown;
use serde_json::json;
use tracing::info;

use crate::config::NAME;

/// Fixed, so that the next run replaces what a crashed one left.
const SLICE: &str = "regatta-external";

pub(crate) async fn join(
    kube: kube::Client,
    namespace: String,
    address: SocketAddr,
    shutdown: Shutdown,
) -> kube::Result<()> {
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {
            "name": SLICE,
            "labels": {"kubernetes.io/service-name": NAME, "endpointslice.kubernetes.io/managed-by": "regatta.dev"},
        },
        "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [address.ip()], "conditions": {"ready": true}}],
        "ports": [{"name": "https", "port": address.port(), "protocol": "TCP"}],
    });
    let slices = Api::<EndpointSlice>::namespaced(kube, &namespace);
    slices.patch(SLICE, &PatchParams::apply(NAME).force(), &Patch::Apply(slice)).await?;
    info!("the Service {namespace}/{NAME} now leads to {address}");
    shutdown.requested().await;
    slices.delete(SLICE, &DeleteParams::default()).await.map(drop)
}
