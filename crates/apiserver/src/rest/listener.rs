//! The API's port.

use std::{sync::Arc, time::Duration};

use regatta_http::{Limits, Server};
use regatta_tls::ServerTls;
use tokio::net::TcpListener;

use super::{Api, Origin};

/// When the server stops, its watches end by themselves, so only a client that does not read is left to wait for.
const LIMITS: Limits = Limits { shutdown_timeout: Duration::from_secs(1), ..Limits::DEFAULT };

pub(crate) async fn run(socket: TcpListener, tls: ServerTls, api: Arc<Api>) {
    let stop = api.stop.clone().cancelled_owned();
    let server = Server::new(socket, Some(tls.into_current()), LIMITS);
    let serving = server.serve(stop, move |request, connection| {
        let caller = api.authenticate(request.headers());
        if caller.is_ok() {
            connection.mark_authenticated();
        }
        let api = api.clone();
        async move { api.handle(request, Origin::Network(caller)).await }
    });
    serving.await;
}
