//! A running server.

mod builder;
mod install;

use std::{convert::Infallible, fmt, net::SocketAddr, sync::Arc};

use tokio_util::{sync::DropGuard, task::TaskTracker};

pub use self::builder::Builder;
use crate::{
    Faults, StorageHealth, Tokens,
    auth::Claims,
    kinds::namespace,
    kubeconfig::Cluster,
    rest::{Api, Origin},
};

/// A running API server. Dropping it stops it; [`shutdown`](Self::shutdown) also waits for that.
pub struct ApiServer {
    pub(crate) api: Arc<Api>,
    /// An address that a client on this machine can connect to.
    address: SocketAddr,
    ca_pem: String,
    storage_health: StorageHealth,
    tasks: TaskTracker,
    stop_on_drop: DropGuard,
}

impl ApiServer {
    /// A server that keeps everything in memory and listens on a free loopback port, until the
    /// builder is told otherwise.
    pub fn builder() -> Builder {
        Builder::new()
    }

    /// An administrator's client that calls the server directly, and never retries a request.
    ///
    /// A write whose future is dropped happens wholly or not at all.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime, as every [`kube::Client`] does.
    pub fn client(&self) -> kube::Client {
        let api = self.api.clone();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let api = api.clone();
            async move { Ok::<_, Infallible>(api.handle(request, Origin::InProcess).await) }
        });
        kube::Client::new(service, namespace::DEFAULT)
    }

    /// A client like [`client`](Self::client), and the [`Faults`] that make its requests and
    /// watches go wrong. Give it to the code under test: no other client is affected.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn faulty_client(&self) -> (kube::Client, Faults) {
        let faults = Faults::new();
        let ends = (self.api.clone(), faults.clone());
        let service = tower::service_fn(move |request| {
            let (api, faults) = ends.clone();
            async move { faults.relay(&api, request).await }
        });
        (kube::Client::new(service, namespace::DEFAULT), faults)
    }

    /// The server's `https://` URL. It names loopback when the server listens on every address.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// The certificate that clients must trust.
    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    /// A kubeconfig file with an administrator's token. With the same data folder and port, it is
    /// the same after a restart.
    pub fn kubeconfig(&self) -> String {
        let cluster = Cluster { url: self.url(), ca_pem: self.ca_pem.clone() };
        cluster.kubeconfig("admin", &self.api.tokens.sign(&Claims::Admin))
    }

    /// The issuer of tokens with limited rights.
    #[doc(hidden)]
    pub fn tokens(&self) -> Tokens {
        self.api.tokens.clone()
    }

    #[doc(hidden)]
    pub fn storage_health(&self) -> StorageHealth {
        self.storage_health.clone()
    }

    /// Ends the watches, commits the writes that are queued, and closes the port and the database.
    /// Clients that remain get 503.
    pub async fn shutdown(self) {
        drop(self.stop_on_drop);
        self.tasks.close();
        self.tasks.wait().await;
    }
}

impl fmt::Debug for ApiServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiServer").field("address", &self.address).finish_non_exhaustive()
    }
}
