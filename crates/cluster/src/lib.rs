//! Regatta as one replica on Kubernetes.
//!
//! The leader reconciles and allocates. Every replica answers the admission webhooks, the aggregated
//! allocation API and the allocator service, and forwards allocations to the leader.

mod allocations;
mod authorize;
mod certificates;
mod config;
mod discovery;
mod dispatch;
mod external;
mod forward;
mod front_proxy;
mod health;
mod logs;
mod peers;
mod response;
mod routes;
mod tls;
mod webhooks;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use regatta_allocator_service::{Clusters, Service};
use regatta_http::{Limits, Server};
use regatta_runtime::{Election, Manager};

pub use crate::config::{AllocatorService, CertificateSource, Config, NAME};
use crate::{allocations::Allocations, authorize::Authorizer, dispatch::Dispatcher, logs::Logs, routes::Routes};

/// Agones' own, so that its controller and ours never lead at once.
const LEASE: &str = "agones-controller-lock";
/// A replica that is told to stop serves this much longer, until all callers have heard of it.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(10);

/// Runs until `stop` completes, or until this replica loses the lease.
pub async fn run(kube: kube::Client, config: Config, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    // In a Pod, `kubectl port-forward` comes over loopback, and a dual-stack Service over either family.
    let only = config.pod_name.is_none().then_some(config.address);
    let listen = |port| regatta_http::bind_tcp(only, port).with_context(|| format!("cannot listen on port {port}"));
    let https = listen(config.https_port)?;
    let health = listen(config.health_port)?;
    let address = SocketAddr::new(config.address, https.local_addr()?.port());

    let identity = config.pod_name.clone().unwrap_or_else(|| format!("external-{address}"));
    let election = Election::new(&config.namespace, LEASE, identity).contact(address.to_string());
    let mut manager = Manager::with_election(kube.clone(), election);
    let allocator = regatta_orchestrator::install(&mut manager, config.settings);
    let follow_peers = |name| peers::install(&mut manager, &config.namespace, name, allocator.nodes().clone());
    let peers = config.pod_name.clone().map(follow_peers);
    let (tls, credentials) = certificates::install(&mut manager, &config.namespace, config.certificate);
    let clusters = Clusters::new(&mut manager, allocator.clone());
    let dispatcher = Arc::new(Dispatcher::new(clusters.clone(), manager.leadership(), credentials.clone()));
    let authorizer = Arc::new(Authorizer::new(kube.clone()));
    let allocations = Allocations { dispatcher: dispatcher.clone(), authorizer: authorizer.clone() };
    let logs = Logs { client: manager.client(NAME), authorizer };
    let routes = Arc::new(Routes::new(allocations, logs, credentials.clone()));

    let probes = health::endpoints(health, credentials, allocator, manager.leadership(), peers, config.serves_metrics);
    manager.serve(probes);

    let is_external = config.pod_name.is_none();
    let shutdown_delay = if is_external { Duration::ZERO } else { SHUTDOWN_DELAY };
    let server = Server::new(https, Some(tls), Limits { shutdown_delay, ..Limits::ALLOCATIONS });
    manager.add_task("https", |shutdown| async move {
        server.serve(shutdown.requested(), move |request, peer| routes.clone().answer(request, peer)).await;
        Ok::<_, Infallible>(())
    });
    if let Some(wanted) = &config.allocator_service {
        let tls = certificates::allocator::install(&mut manager, &config.namespace, wanted);
        let listener = listen(wanted.port)?;
        let service = Service { listener, tls, unallocated_code: wanted.unallocated_code, shutdown_delay };
        let allocate = move |request| {
            let dispatcher = dispatcher.clone();
            async move { dispatcher.allocate(request).await }
        };
        service.install(&mut manager, allocate, move || clusters.record_invalid());
    }
    if is_external {
        manager.add_task("joining the Service", |shutdown| external::join(kube, config.namespace, address, shutdown));
    }
    Ok(manager.run(stop).await?)
}
