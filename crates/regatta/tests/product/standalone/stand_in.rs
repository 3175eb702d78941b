//! Another cluster's allocator service, whose every answer the test gives.

use std::{future::pending, sync::Arc, time::Duration};

use kube::core::Status;
use regatta_allocator_service::Service;
use regatta_apiserver::wait;
use regatta_orchestrator::{AllocationRequest, AllocationResponse, AllocationResult};
use regatta_runtime::Manager;
use regatta_tls::{Mode, Reloader, Sources};
use serde_json::json;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{
    matchmaker::{Matchmaker, sha1_authority},
    world::World,
};

pub(super) struct StandIn {
    /// How to call it.
    pub(super) access: Matchmaker,
    calls: mpsc::UnboundedReceiver<Call>,
}

pub(super) struct Call {
    pub(super) request: Arc<AllocationRequest>,
    reply: oneshot::Sender<AllocationResult>,
}

impl StandIn {
    /// It serves a certificate that is its own authority, as Agones' tests do.
    pub(super) async fn start(world: &World) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let pair = sha1_authority();
        let mut reloader = Reloader::new(Mode::Mutual);
        let tls = reloader.current();
        let client_roots = [("ca.crt".into(), pair.certificate.clone())].into();
        reloader.offer(Sources { server: pair.clone(), client_roots }).unwrap();

        let ((sender, calls), mut manager) = (mpsc::unbounded_channel(), Manager::new(world.client.clone()));
        // An unusual code, which the calling cluster must not take for a failure.
        Service { listener, tls, unallocated_code: 500, shutdown_delay: Duration::ZERO }.install(
            &mut manager,
            move |request| {
                let (reply, outcome) = oneshot::channel();
                sender.send(Call { request, reply }).unwrap();
                async { outcome.await.unwrap() }
            },
            || {},
        );
        tokio::spawn(manager.run(pending()));
        let server_ca = Some(pair.certificate.clone());
        Self { access: Matchmaker { address, server_name: "127.0.0.1".into(), server_ca, identity: Some(pair) }, calls }
    }

    pub(super) async fn call(&mut self) -> Call {
        timeout(wait::TIMEOUT, self.calls.recv()).await.expect("nobody called").unwrap()
    }

    pub(super) fn has_no_call(&self) -> bool {
        self.calls.is_empty()
    }
}

impl Call {
    pub(super) fn give(self, server: Option<&str>) {
        let status = server.map(|name| json!({"state": "Allocated", "gameServerName": name}));
        let status = status.map(|status| serde_json::from_value(status).unwrap()).unwrap_or_default();
        self.reply.send(Ok(AllocationResponse { status, warnings: Vec::new() })).unwrap();
    }

    pub(super) fn fail(self, code: u16) {
        self.reply.send(Err(Status::failure("it broke", "Broken").with_code(code).boxed())).unwrap();
    }

    /// Sooner than the calling cluster's own limit of 10 seconds would end the call.
    pub(super) async fn withdrawn(mut self) {
        timeout(Duration::from_secs(8), self.reply.closed()).await.expect("the call was not withdrawn");
    }
}
