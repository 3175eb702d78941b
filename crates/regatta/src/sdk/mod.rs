//! `regatta sdk --local`: an SDK server for a game under development, with no orchestrator.

mod conformance;
mod file;
mod options;

use std::{future, io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use regatta_sidecar::{Local, Manifest};
use serde_json::json;
use tokio::{
    net::{TcpListener, lookup_host},
    time::sleep,
};
use tracing::info;

pub(crate) use self::options::Options;
use self::{conformance::Conformance, file::ServerFile};
use crate::signals::Signals;

pub(crate) async fn run(options: Options) -> anyhow::Result<()> {
    let is_test = !options.test.is_empty();
    ensure!(options.kubeconfig.is_none(), "--kubeconfig is not supported: this command serves no cluster's GameServer");
    ensure!(options.local || is_test, "pass --local: this command serves only a GameServer of its own");

    let mut file = (!options.file.is_empty()).then(|| ServerFile::new(options.file.into()));
    let manifest = match &mut file {
        Some(file) => file.load()?,
        // A game that passes the test has read the uid, not guessed it.
        None => built_in_server(if is_test { fastrand::u64(..) } else { 1234 })?,
    };
    let conformance = is_test.then(|| Conformance::new(&options.test, &manifest)).transpose()?.map(Arc::new);
    let recorder = conformance.clone();
    let local = Local::new(manifest, move |call, arguments| {
        info!("{}", [&[call], arguments].concat().join(" "));
        recorder.iter().for_each(|recorder| recorder.record(call, arguments));
    });

    sleep(Duration::from_secs(options.delay.into())).await;
    let mut signals = Signals::listen()?;
    let grpc = listen(&options.address, options.grpc_port).await?;
    let rest = listen(&options.address, options.http_port).await?;
    info!("serving the SDK: gRPC on {}, REST on {}", grpc.local_addr()?, rest.local_addr()?);
    let reload = async {
        match file {
            Some(file) => file.follow(|manifest| local.replace(manifest)).await,
            None => future::pending().await,
        }
    };
    tokio::select! {
        () = local.run(grpc, rest) => {}
        () = reload => {}
        () = signals.next() => {}
        () = sleep(Duration::from_secs(options.timeout.into())), if options.timeout > 0 => {}
    }

    if let Some(conformance) = conformance {
        conformance.check().with_context(|| format!("{} failed the test", options.sdk_name))?;
        info!("{} passed the test", options.sdk_name);
    }
    Ok(())
}

/// Agones' conformance clients expect these very values.
fn built_in_server(uid: u64) -> serde_json::Result<Manifest> {
    serde_json::from_value(json!({
        "metadata": {
            "name": "local", "namespace": "default", "uid": uid.to_string(),
            "resourceVersion": "v1", "generation": 1, "creationTimestamp": Timestamp::now(),
            "labels": {"islocal": "true"}, "annotations": {"annotation": "true"},
        },
        "spec": {"health": {"periodSeconds": 3, "failureThreshold": 5, "initialDelaySeconds": 10}},
        "status": {
            "state": "Ready", "address": "127.0.0.1", "ports": [{"name": "default", "port": 7777}],
            "counters": {"rooms": {"count": 1, "capacity": 10}},
            "lists": {"players": {"values": ["test0", "test1", "test2"], "capacity": 100}},
        },
    }))
}

async fn listen(host: &str, port: u16) -> anyhow::Result<TcpListener> {
    let bind = async { TcpListener::bind(&*addresses(host, port).await?).await };
    bind.await.with_context(|| format!("cannot listen on port {port} of {host:?}"))
}

/// The addresses to try, in order.
async fn addresses(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if host.is_empty() {
        // `::` takes both families, where IPv6 exists.
        return Ok(vec![([0u16; 8], port).into(), ([0u8; 4], port).into()]);
    }
    let found: Vec<_> = lookup_host((host.trim_matches(['[', ']']), port)).await?.collect();
    // Some SDKs dial 127.0.0.1. A second choice would hide that another server holds the port there.
    Ok(found.into_iter().min_by_key(SocketAddr::is_ipv6).into_iter().collect())
}
