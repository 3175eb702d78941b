//! `regatta dashboard`: one page, served on loopback, that acts with the user's kubeconfig.
//!
//! The `monitor` keeps a `Model` of the installation: `caches` of its objects, a `directory` of its live and ended
//! servers, and a `timeline` of its Fleets' counts. A request passes the `guard`, and `routes` answers it with one of
//! the `views` of that model, or with one of the `actions`. The page itself is in this crate's `web` folder.

mod actions;
mod caches;
mod connection;
mod directory;
mod files;
mod guard;
mod log;
mod model;
mod monitor;
mod query;
mod rights;
mod routes;
mod search;
mod timeline;
mod views;

use std::{future::pending, net::Ipv4Addr, sync::Arc};

use anyhow::Context;
use clap::Args;
use regatta_http::{Limits, Server};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};

use self::{caches::Hidden, connection::Connection, guard::Guard, model::Model, routes::Routes};
use crate::{
    Target,
    output::{note, say},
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
        let connection = Connection::open(self.target)?;
        let session = connection.session.clone();
        let namespace = (!self.all_namespaces).then(|| session.namespace.clone());
        // A wrong target is better told here than on a page.
        Hidden::survey(&session, namespace.as_deref()).await?;

        let port = self.port.unwrap_or(0);
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let socket = socket.with_context(|| format!("cannot listen on port {port}; choose another with --port"))?;
        let guard = Guard::new(socket.local_addr()?.port());
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        say(guard.address());
        note(format_args!("Showing {}. Whoever has this address can act as you; Ctrl-C ends that.", session.title));

        let model = Arc::new(Model::new(session, namespace));
        let routes = Arc::new(Routes { guard, model: model.clone() });
        let serving = Server::new(socket, None, Limits::HTTP1_ONLY).serve(pending(), move |request, _| {
            let routes = routes.clone();
            async move { routes.answer(request).await }
        });
        tokio::select! {
            never = monitor::run(&model, connection) => match never {},
            () = serving => Ok(()),
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
        }
    }
}
