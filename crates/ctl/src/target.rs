//! Which installation a command talks to.

use std::{env, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::{net::TcpStream, time::timeout};

use crate::session::Session;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args, Clone, Debug, Default)]
pub struct Target {
    /// The kubeconfig [default: $KUBECONFIG, a `regatta up` that runs here, or ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE", help_heading = "Target")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, global = true, value_name = "NAME", help_heading = "Target")]
    context: Option<String>,

    /// The namespace [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME", help_heading = "Target")]
    pub namespace: Option<String>,
}

impl Target {
    /// The client's settings, and what to call the installation.
    pub async fn config(&self) -> anyhow::Result<(kube::Config, String)> {
        // kube takes the process's provider. It fails only if there is one already.
        _ = Arc::unwrap_or_clone(regatta_tls::provider()).install_default();
        let local = if self.is_named() { None } else { running_here().await };
        let (mut config, name) = match local {
            Some(config) => (config, "the local `regatta up`".into()),
            None => self.read_kubeconfig().await?,
        };
        // A hidden retry could take a second server.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        let title = format!("{name} at {}", config.cluster_url.to_string().trim_end_matches('/'));
        Ok((config, title))
    }

    pub(crate) async fn connect(&self) -> anyhow::Result<Session> {
        let (config, title) = self.config().await?;
        Ok(Session::new(config.try_into().with_context(|| format!("cannot make a client for {title}"))?, title))
    }

    /// Whether the user has said which installation is meant.
    pub(crate) fn is_named(&self) -> bool {
        let variable = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        self.kubeconfig.is_some() || self.context.is_some() || variable.is_some()
    }

    async fn read_kubeconfig(&self) -> anyhow::Result<(kube::Config, String)> {
        let has_default = env::home_dir().is_some_and(|home| home.join(".kube/config").exists());
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path)?,
            None if self.is_named() || has_default => Kubeconfig::read()?,
            None => match kube::Config::incluster() {
                Ok(config) => return Ok((config, "this Pod's cluster".into())),
                Err(_) => bail!("no `regatta up` runs here, and there is no kubeconfig; start one, or set KUBECONFIG"),
            },
        };
        let known: Vec<_> = file.contexts.iter().map(|context| context.name.clone()).collect();
        let context = match self.context.clone().or(file.current_context.clone()) {
            Some(name) if known.contains(&name) => name,
            Some(name) => bail!("the kubeconfig has no context {name:?}; pass --context with one of {known:?}"),
            None => bail!("the kubeconfig has no current context; pass --context with one of {known:?}"),
        };
        let options = KubeConfigOptions { context: Some(context.clone()), ..Default::default() };
        Ok((kube::Config::from_custom_kubeconfig(file, &options).await?, format!("context {context:?}")))
    }
}

/// Where `regatta up` keeps its state, unless it is told otherwise.
pub fn default_data_dir() -> Option<PathBuf> {
    let chosen = env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(env::home_dir()?.join(".local/share")))?.join("regatta"))
}

/// A `regatta up` that has stopped leaves its kubeconfig behind, so its port has the last word.
pub(crate) async fn running_here() -> Option<kube::Config> {
    let file = Kubeconfig::read_from(default_data_dir()?.join("kubeconfig")).ok()?;
    let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.ok()?;
    timeout(CONNECT_TIMEOUT, TcpStream::connect(config.cluster_url.authority()?.as_str())).await.ok()?.ok()?;
    Some(config)
}
