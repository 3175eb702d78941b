//! `regatta dashboard`: one page, served on loopback, that acts with the user's kubeconfig.
//!
//! The `caches` follow the API. A request passes the `guard`, and `routes` answers it with one of the `views` of those
//! caches, or with an action. The page itself is in this crate's `web` folder.

mod caches;
mod guard;
mod rights;
mod routes;
mod views;

use std::{future::pending, net::Ipv4Addr, sync::Arc};

use anyhow::Context;
use clap::Args;
use regatta_http::{Limits, Server};
use regatta_runtime::Manager;
use tokio::net::TcpListener;

use self::{caches::Caches, guard::Guard, routes::Routes};
use crate::{
    Target,
    kinds::{AUTOSCALER, FLEET, SERVER, SET},
    output::{note, say},
    session::with_query,
};

#[derive(Args)]
pub struct Options {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,

    /// Show every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    #[command(flatten)]
    target: Target,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let session = self.target.connect()?;
        let namespace = (!self.all_namespaces).then(|| session.namespace.clone());
        // The caches would wait for a missing right, or a missing API, in silence.
        for kind in [FLEET, SET, SERVER, AUTOSCALER] {
            let path = kind.collection(namespace.as_deref())?;
            let page = session.find(&with_query(&path, &[("limit", "1")])).await?;
            let page = page.with_context(|| session.unserved(&kind))?;
            let version = page["metadata"]["resourceVersion"].as_str().unwrap_or_default();
            session.stream(&with_query(&path, &[("watch", "true"), ("resourceVersion", version)])).await.map(drop)?;
        }
        let port = self.port.unwrap_or(0);
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let socket = socket.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
        let guard = Guard::new(socket.local_addr()?.port());
        say(guard.address());
        note(format_args!("Showing {}. Whoever has this address can act as you; Ctrl-C ends that.", session.title));

        let mut manager = Manager::new(session.client.clone());
        if let Some(namespace) = &namespace {
            manager = manager.namespaces([namespace]);
        }
        let caches = Caches::install(&mut manager, &session, namespace);
        let routes = Arc::new(Routes { guard, caches, session });
        let serving = Server::new(socket, None, Limits::HTTP1_ONLY).serve(pending(), move |request, _| {
            let routes = routes.clone();
            async move { routes.answer(request).await }
        });
        tokio::select! {
            ended = manager.run_until_signal() => Ok(ended?),
            () = serving => Ok(()),
        }
    }
}
