//! Accepts connections on the sidecar's three ports.

use std::{convert::Infallible, time::Duration};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpStream};
use tracing::warn;

use crate::{Sidecar, proto::sdk_server::SdkServer, rest};

/// The sockets that a sidecar serves.
pub struct Listeners {
    pub grpc: TcpListener,
    pub rest: TcpListener,
    pub probes: TcpListener,
}

impl Listeners {
    pub(crate) async fn serve(self, sidecar: &Sidecar) {
        let grpc = accept(self.grpc, |stream| {
            let service = TowerToHyperService::new(SdkServer::new(sidecar.clone()));
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service)
        });
        let rest = accept(self.rest, |stream| {
            let sidecar = sidecar.clone();
            async move {
                let service =
                    service_fn(|request| async { Ok::<_, Infallible>(rest::answer(&sidecar, request).await) });
                http1::Builder::new().serve_connection(stream, service).await
            }
        });
        let probes = accept(self.probes, |stream| {
            let sidecar = sidecar.clone();
            let service = service_fn(move |request: http::Request<_>| {
                std::future::ready(Ok::<_, Infallible>(rest::answer_probe(&sidecar, request.uri().path())))
            });
            http1::Builder::new().serve_connection(stream, service)
        });
        tokio::join!(grpc, rest, probes);
    }
}

async fn accept<Serve>(listener: TcpListener, serve: impl Fn(TokioIo<TcpStream>) -> Serve)
where
    Serve: Future<Output = hyper::Result<()>> + Send + 'static,
{
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                _ = stream.set_nodelay(true);
                tokio::spawn(serve(TokioIo::new(stream)));
            }
            Err(error) => {
                // Most likely out of descriptors, which trying again at once would not mend.
                warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}
