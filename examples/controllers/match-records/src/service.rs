//! The web service that hears of ended matches. A simulation has no sockets, and puts its own in this one's place.

use http::{Request, Uri, header::CONTENT_TYPE};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use regatta_runtime::ReconcileError;
use serde_json::Value;

pub(crate) trait Service: Send + Sync + 'static {
    fn report(&self, record: Value) -> impl Future<Output = Result<(), ReconcileError>> + Send;
}

pub(crate) struct WebService {
    http: Client<HttpConnector, String>,
    url: Uri,
}

impl WebService {
    pub(crate) fn at(url: Uri) -> Self {
        Self { http: Client::builder(TokioExecutor::new()).build_http(), url }
    }
}

impl Service for WebService {
    async fn report(&self, record: Value) -> Result<(), ReconcileError> {
        let request = Request::post(&self.url).header(CONTENT_TYPE, "application/json");
        match self.http.request(request.body(record.to_string())?).await?.status() {
            status if status.is_success() => Ok(()),
            status => Err(format!("the service answered {status}").into()),
        }
    }
}
