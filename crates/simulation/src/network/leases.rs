use bytes::Bytes;
use regatta_apiserver::{
    ApiServer,
    simulated::{ApiResponse, Server, Target},
};
use serde_json::json;

use crate::history::LEASES;

/// Leases that nobody else sees, so that a second leader wins its election without any change to its code.
pub(crate) struct PrivateLeases(Server);

impl PrivateLeases {
    pub(crate) async fn start() -> Self {
        Self(Server::start(ApiServer::builder(), None, drop).await.expect("a server with no definitions always starts"))
    }

    /// `None` unless the request is for an election's Lease.
    pub(super) async fn handle(&self, target: &Target, request: &http::Request<Bytes>) -> Option<ApiResponse> {
        let namespace =
            target.namespace.as_ref().filter(|it| *target.resource == *LEASES && *it != "kube-node-lease")?;
        let create = http::Request::post("/api/v1/namespaces").header("content-type", "application/json");
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        // It is refused if the namespace is there already.
        self.0.handle(create.body(body.to_string().into()).ok()?).await;
        Some(self.0.handle(request.clone()).await)
    }
}
