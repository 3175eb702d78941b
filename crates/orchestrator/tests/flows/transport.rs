//! Connects an SDK server to any `kube::Client`.

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use regatta_sidecar::transport::{Body, BoxError, Transport};

pub(crate) struct KubeTransport(pub(crate) kube::Client);

impl Transport for KubeTransport {
    fn send(&self, request: http::Request<Bytes>) -> BoxFuture<'_, Result<http::Response<Body>, BoxError>> {
        Box::pin(async {
            let response = self.0.send(request.map(Into::into)).await?;
            Ok(response.map(|body| body.map_err(BoxError::from).boxed_unsync()))
        })
    }

    // A client within the process has no connection to replace.
    fn reconnect(&self) {}
}
