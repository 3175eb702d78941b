//! Restarts Unhealthy game servers after a cooldown.

mod manifest;
mod restart;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::Parser;
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use regatta_runtime::{Endpoints, Manager};
use tokio::net::TcpListener;

/// Restarts Unhealthy game servers after a cooldown
#[derive(Parser)]
struct Options {
    /// How long a server stays Unhealthy before it is restarted
    #[arg(long, default_value = "5m", value_parser = duration)]
    cooldown: Duration,
    /// Without it: $KUBECONFIG, ~/.kube/config, or the Pod's own account
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Watch only this namespace. May be repeated
    #[arg(long = "namespace", value_name = "NAME")]
    namespaces: Vec<String>,
    /// Where /metrics, /healthz and /readyz are served
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: SocketAddr,
}

fn duration(text: &str) -> anyhow::Result<Duration> {
    Ok(text.parse::<jiff::SignedDuration>()?.try_into()?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    tracing_subscriber::fmt::init();
    let config = match options.kubeconfig {
        Some(path) => {
            Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await?
        }
        None => Config::infer().await?,
    };

    let mut manager = Manager::new(config.try_into()?).drain_timeout(Duration::from_secs(20));
    if !options.namespaces.is_empty() {
        manager = manager.namespaces(options.namespaces);
    }
    let listener = TcpListener::bind(options.listen).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {}; choose another with --listen", options.listen))?;
    println!("Serving metrics at http://{}/metrics", listener.local_addr()?);
    manager.serve(Endpoints::new(listener));
    restart::install(&mut manager, options.cooldown);
    Ok(manager.run_until_signal().await?)
}
