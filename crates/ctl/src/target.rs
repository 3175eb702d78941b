//! Which installation a command talks to.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use clap::Args;

use crate::{kubeconfig, local, output::warn, session::Session};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LOCAL: &str = "the local `regatta up`";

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
        let (config, name) = match local::running_here().filter(|_| !self.is_named()) {
            Some(folder) => (local::config(&folder)?, LOCAL.into()),
            None => self.read_kubeconfig()?,
        };
        Ok(self.complete(config, &name))
    }

    fn complete(&self, mut config: kube::Config, name: &str) -> (kube::Config, String) {
        // A hidden retry could take a second server.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        let mut title = format!("{name} at {}", config.cluster_url.to_string().trim_end_matches('/'));
        title.extend(config.proxy_url.as_ref().and_then(|url| url.host()).map(|host| format!(" by the proxy {host}")));
        (config, title)
    }

    pub(crate) fn connect(&self) -> anyhow::Result<Session> {
        session(self.config()?)
    }

    /// Whether the user has said which installation is meant.
    pub(crate) fn is_named(&self) -> bool {
        let variable = env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        self.kubeconfig.is_some() || self.context.is_some() || variable.is_some()
    }

    /// The data folder in which the named kubeconfig lies, if it is that of a `regatta up`.
    pub(crate) fn data_dir(&self) -> Option<PathBuf> {
        let file =
            self.kubeconfig.clone().or_else(|| env::var_os("KUBECONFIG").map(PathBuf::from))?.canonicalize().ok()?;
        let folder = file.parent().filter(|folder| file.ends_with(local::KUBECONFIG) && local::is_data_dir(folder));
        folder.map(Into::into)
    }

    /// For the daemon of this data folder, whatever else is named.
    pub(crate) fn connect_to(&self, data_dir: &Path) -> anyhow::Result<Session> {
        session(self.complete(local::config(data_dir)?, LOCAL))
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

fn session((config, title): (kube::Config, String)) -> anyhow::Result<Session> {
    let client = kubeconfig::client(config).with_context(|| format!("cannot make a client for {title}"))?;
    Ok(Session::new(regatta_runtime::with_retry_after(client), title))
}
