//! The allocator service: gRPC and REST on one port.

mod answer;
mod connection;
mod grpc;
mod rest;

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use regatta_http::{BodyLimiter, Listener};
use regatta_runtime::{Manager, Shutdown};
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::sleep};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::{
    answer::Answerer,
    connection::{Connection, Phase},
};
use crate::{Outcome, Request, proto::allocation_service_server::SERVICE_NAME, wire};

/// The empty name stands for the whole server.
const HEALTH_NAMES: [&str; 2] = ["", SERVICE_NAME];
/// Annotations, the one part that may be long, are limited to a quarter of this.
const MAX_BODY_MIB: usize = 1;

pub struct Service {
    pub listener: TcpListener,
    /// `None` serves plain text.
    pub tls: Option<regatta_tls::Current>,
    /// The HTTP code for "no server". The gRPC code follows from it.
    pub unallocated_code: u16,
    /// How long to go on serving once told to stop, until all callers have heard of it.
    pub unrouting: Duration,
}

impl Service {
    /// Serves from when the manager's caches have filled until it stops.
    pub fn install<Allocation>(
        self,
        manager: &mut Manager,
        allocate: impl Fn(Request) -> Allocation + Send + Sync + 'static,
    ) where
        Allocation: Future<Output = Outcome> + Send + 'static,
    {
        let answerer = Answerer {
            allocate: Arc::new(move |request| allocate(request).boxed()),
            unallocated: wire::grpc_code(self.unallocated_code),
        };
        manager.add_task("the allocator service", |shutdown| self.serve(answerer, shutdown).map(Ok::<_, Infallible>));
    }

    async fn serve(self, answerer: Answerer, shutdown: Shutdown) {
        let (phase, mut health) = (watch::Sender::new(Phase::Serving), HealthReporter::new());
        let (mut listener, limiter) = (Listener::sharing(self.listener, 4), BodyLimiter::new(MAX_BODY_MIB));
        let connection =
            Connection { answerer, limiter, health: health.clone(), tls: self.tls, phase: phase.subscribe() };
        report(&health, ServingStatus::Serving).await;

        let mut connections = JoinSet::new();
        {
            let mut unrouted = pin!(async {
                shutdown.requested().await;
                phase.send_replace(Phase::Unrouting);
                report(&health, ServingStatus::NotServing).await;
                sleep(self.unrouting).await;
            });
            loop {
                tokio::select! {
                    (stream, visit) = listener.accept() => drop(connections.spawn(connection.clone().serve(stream, visit))),
                    Some(_) = connections.join_next() => {}
                    () = &mut unrouted => break,
                }
            }
        }
        drop(listener);
        phase.send_replace(Phase::Closing);
        for name in HEALTH_NAMES {
            // This ends the watches, which would hold their connections open.
            health.clear_service_status(name).await;
        }
        while connections.join_next().await.is_some() {}
    }
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for name in HEALTH_NAMES {
        health.set_service_status(name, status).await;
    }
}
