//! The accept loop, and the steps by which it stops.

use std::{pin::pin, sync::Arc};

use http::{Request, Response};
use hyper::body::Incoming;
use tokio::{
    net::TcpListener,
    task::JoinSet,
    time::{sleep, timeout},
};
use tracing::debug;

use crate::{
    connection::{ConnectionHandle, Port, ResponseBody},
    limits::Limits,
    listener::Listener,
};

#[must_use]
pub struct Server {
    socket: TcpListener,
    limits: Limits,
    tls: Option<regatta_tls::Current>,
    on_accept: Box<dyn FnMut() + Send>,
}

impl Server {
    /// Without `tls` it serves plain text.
    pub fn new(socket: TcpListener, tls: Option<regatta_tls::Current>, limits: Limits) -> Self {
        Self { socket, limits, tls, on_accept: Box::new(|| {}) }
    }

    /// Calls `hook` for each new connection, before its handshake. It must be quick.
    pub fn on_accept(self, hook: impl FnMut() + Send + 'static) -> Self {
        Self { on_accept: Box::new(hook), ..self }
    }

    /// Answers requests until `stop` completes, and then lets those in progress finish.
    ///
    /// A handler's future is dropped when its caller leaves. Dropping this future closes every connection at once.
    pub async fn serve<H, F, B>(mut self, stop: impl Future<Output = ()>, handler: H)
    where
        H: Fn(Request<Incoming>, ConnectionHandle) -> F + Send + Sync + 'static,
        F: Future<Output = Response<B>> + Send + 'static,
        B: ResponseBody,
    {
        let mut listener = Listener::sharing(self.socket, self.limits.descriptor_divisor);
        let port = Arc::new(Port::new(self.tls, &self.limits, handler));
        let mut connections = JoinSet::new();
        let mut stop_accepting = pin!(async {
            stop.await;
            port.stopping.cancel();
            sleep(self.limits.shutdown_delay).await;
        });
        loop {
            tokio::select! {
                (stream, guard) = listener.accept() => {
                    (self.on_accept)();
                    connections.spawn(port.clone().serve(stream, guard));
                }
                Some(_) = connections.join_next() => {}
                () = &mut stop_accepting => break,
            }
        }

        drop(listener);
        port.closing.cancel();
        let drained = async { while connections.join_next().await.is_some() {} };
        if timeout(self.limits.shutdown_timeout, drained).await.is_err() {
            debug!("closing {} connections that are still in use", connections.len());
            connections.shutdown().await;
        }
    }
}

#[cfg(test)]
mod tests;
