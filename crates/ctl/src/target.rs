//! Which installation a command talks to.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, bail};
use clap::Args;

use crate::{kubeconfig, local, output::warn, session::Session};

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
    pub fn config(&self) -> anyhow::Result<(kube::Config, String)> {
        let (mut config, name) = match local::running_here().filter(|_| !self.is_named()) {
            Some(folder) => (local::config(&folder)?, "the local `regatta up`".into()),
            None => self.read_kubeconfig()?,
        };
        // A hidden retry could take a second server.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        let mut title = format!("{name} at {}", config.cluster_url.to_string().trim_end_matches('/'));
        title.extend(config.proxy_url.as_ref().and_then(|url| url.host()).map(|host| format!(" by the proxy {host}")));
        Ok((config, title))
    }

    pub(crate) fn connect(&self) -> anyhow::Result<Session> {
        let (config, title) = self.config()?;
        let client = kubeconfig::client(config).with_context(|| format!("cannot make a client for {title}"))?;
        Ok(Session::new(regatta_runtime::with_retry_after(client), title))
    }

    /// Whether the user has said which installation is meant.
    pub(crate) fn is_named(&self) -> bool {
        let variable = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        self.kubeconfig.is_some() || self.context.is_some() || variable.is_some()
    }

    /// Whether a command that names no target, and finds no `regatta up`, has a cluster to talk to.
    pub(crate) fn has_default_cluster() -> bool {
        // A kubeconfig that cannot be read is one all the same, and connecting says what is wrong with it.
        !matches!(kubeconfig::load(None, None), Ok(None)) || kube::Config::incluster().is_ok()
    }

    fn read_kubeconfig(&self) -> anyhow::Result<(kube::Config, String)> {
        let elsewhere = if self.is_named() { None } else { local::running_elsewhere() };
        match kubeconfig::load(self.kubeconfig.as_deref(), self.context.as_deref())? {
            Some((config, context)) => {
                elsewhere.iter().for_each(warn);
                Ok((config, format!("context {context:?}")))
            }
            None if let Some(hint) = elsewhere => bail!(hint),
            None => match kube::Config::incluster() {
                Ok(config) => Ok((config, "this Pod's cluster".into())),
                Err(_) => bail!("no `regatta up` runs here, and there is no kubeconfig; start one, or set KUBECONFIG"),
            },
        }
    }
}
