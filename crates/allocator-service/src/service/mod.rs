//! The allocator service: gRPC and REST on one port.

mod grpc;
mod handler;
mod rest;

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::FutureExt;
use http::{Request, Response, request::Parts};
use hyper::body::Incoming;
use regatta_http::{BodyError, BodyLimiter, Limits, Server};
use regatta_orchestrator::{AllocationRequest, AllocationResult};
use regatta_runtime::{Manager, Shutdown};
use tokio::{net::TcpListener, time::sleep};
use tonic::{Status, body::Body};
use tonic_health::{ServingStatus, server::HealthReporter};

use self::handler::Handler;
use crate::{proto::allocation_service_server::SERVICE_NAME, wire};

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
    pub shutdown_delay: Duration,
}

impl Service {
    /// Serves from when the manager's caches have filled until it stops. An invalid request only calls `on_invalid`.
    pub fn install<Allocation>(
        self,
        manager: &mut Manager,
        allocate: impl Fn(Arc<AllocationRequest>) -> Allocation + Send + Sync + 'static,
        on_invalid: impl Fn() + Send + Sync + 'static,
    ) where
        Allocation: Future<Output = AllocationResult> + Send + 'static,
    {
        let handler = Handler {
            allocate: Arc::new(move |request| allocate(request).boxed()),
            on_invalid: Arc::new(on_invalid),
            unallocated: wire::grpc_code(self.unallocated_code),
        };
        manager.add_task("the allocator service", |shutdown| self.serve(handler, shutdown).map(Ok::<_, Infallible>));
    }

    async fn serve(self, handler: Handler, shutdown: Shutdown) {
        let mut health = HealthReporter::new();
        report(&health, ServingStatus::Serving).await;
        let routes = Routes { handler, limiter: BodyLimiter::new(MAX_BODY_MIB), health: health.clone() };
        let limits = Limits { descriptor_divisor: 4, shutdown_delay: self.shutdown_delay, ..Limits::ALLOCATIONS };
        let serving =
            Server::new(self.listener, self.tls, limits).serve(shutdown.requested(), move |request, connection| {
                // Whoever gets this far may allocate.
                connection.mark_authenticated();
                routes.clone().answer(request)
            });
        let reporting = async {
            shutdown.requested().await;
            report(&health, ServingStatus::NotServing).await;
            sleep(self.shutdown_delay).await;
            for name in HEALTH_NAMES {
                // This ends the watches, which would hold their connections open.
                health.clear_service_status(name).await;
            }
        };
        tokio::join!(serving, reporting);
    }
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for name in HEALTH_NAMES {
        health.set_service_status(name, status).await;
    }
}

/// Reads a request's body, and tells gRPC from REST.
#[derive(Clone)]
struct Routes {
    handler: Handler,
    limiter: BodyLimiter,
    health: HealthReporter,
}

impl Routes {
    async fn answer(self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        match self.limiter.read(body).await {
            Ok((body, permit)) => permit.until_sent(self.route(head, Ok(body)).await).map(Body::new),
            Err(error @ BodyError::Busy) => self.route(head, Err(Status::resource_exhausted(error.to_string()))).await,
            Err(error) => self.route(head, Err(Status::invalid_argument(error.to_string()))).await,
        }
    }

    async fn route(self, head: Parts, body: Result<Bytes, Status>) -> Response<Body> {
        match body {
            _ if !grpc::is_call(&head) => rest::answer(&self.handler, &head, body).await,
            Ok(body) => grpc::answer(self.handler, self.health, head, body).await,
            Err(refusal) => refusal.into_http(),
        }
    }
}
