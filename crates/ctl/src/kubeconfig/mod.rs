//! From a kubeconfig to a client. kube does the work, but its errors quote credentials and its proxies differ from
//! kubectl's, so no command calls it directly.

mod credentials;
mod mistakes;
mod plugin;
mod proxy;

use std::{
    env,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use http::Uri;
use kube::{
    Client, Config,
    config::{Cluster, Kubeconfig, KubeconfigError},
};
use regatta_manifest::yaml_error;

pub(crate) use self::{credentials::explain_handshake, proxy::is_loopback};

/// The settings of `context`, and its name. They come from `file`, or else from wherever kubectl would look.
/// `None` if there is no kubeconfig, and none was asked for.
pub fn load(file: Option<&Path>, context: Option<&str>) -> anyhow::Result<Option<(Config, String)>> {
    let files = file.map_or_else(default_files, |file| vec![file.into()]);
    if files.is_empty() {
        ensure!(context.is_none(), "there is no kubeconfig to take the context from; pass --kubeconfig");
        return Ok(None);
    }
    let merged = files.iter().try_fold(Kubeconfig::default(), |merged, file| anyhow::Ok(merged.merge(read(file)?)?))?;
    // Tools leave such a file when they remove their last cluster.
    if merged.contexts.is_empty() && file.is_none() && context.is_none() && listed_files().is_none() {
        return Ok(None);
    }
    let known: Vec<_> = merged.contexts.iter().map(|context| context.name.as_str()).collect();
    let source = Vec::from_iter(files.iter().map(|file| file.display().to_string())).join(" with ");
    let name = match context.or(merged.current_context.as_deref()) {
        Some(name) if known.contains(&name) => name,
        Some(name) => bail!("the kubeconfig {source} has no context {name:?}; pass --context with one of {known:?}"),
        None => bail!("the kubeconfig {source} has no current context; pass --context with one of {known:?}"),
    };
    let config = config(&merged, name);
    let config = config.with_context(|| format!("cannot use the context {name:?} of the kubeconfig {source}"))?;
    Ok(Some((config, name.into())))
}

/// As [`load`], or else this Pod's cluster. It is for the commands that make no sense on a `regatta up`.
pub fn load_cluster(file: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    match load(file, context)? {
        Some((config, _)) => Ok(config),
        None => Config::incluster().context("cannot find a cluster; pass --kubeconfig"),
    }
}

/// A client whose errors quote no credential, also when it renews one.
pub fn client(mut config: Config) -> anyhow::Result<Client> {
    match plugin::take(&mut config.auth_info) {
        Some(plugin) => plugin::client(config, plugin),
        None => credentials::client(config),
    }
}

fn listed_files() -> Option<OsString> {
    env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty())
}

fn default_files() -> Vec<PathBuf> {
    match listed_files() {
        Some(paths) => {
            let listed = env::split_paths(&paths).filter(|path| !path.as_os_str().is_empty());
            // kubectl skips those that do not exist. If none does, reading them names the mistake.
            let (existing, missing): (Vec<_>, Vec<_>) = listed.partition(|path| path.try_exists().unwrap_or(true));
            if existing.is_empty() { missing } else { existing }
        }
        None => Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config")).filter(|file| file.exists())),
    }
}

fn read(file: &Path) -> anyhow::Result<Kubeconfig> {
    match Kubeconfig::read_from(file) {
        // As YAML, a comment in JSON is the start of a key.
        Ok(_) if let Some(error) = mistakes::comment(file) => {
            bail!("cannot read the kubeconfig: {error}")
        }
        Ok(mut kubeconfig) => {
            kubeconfig.current_context.take_if(|name| name.is_empty());
            Ok(kubeconfig)
        }
        Err(KubeconfigError::Parse(error)) => {
            bail!("cannot read the kubeconfig: {}", mistakes::find(file).unwrap_or_else(|| yaml_error(&error, file)))
        }
        Err(KubeconfigError::ReadConfig(error, _)) => bail!("cannot read the kubeconfig: {}: {error}", file.display()),
        Err(other) => Err(other.into()),
    }
}

/// kube's own conversion fails on a `NO_PROXY` that kubectl takes, such as one that ends in a comma.
fn config(file: &Kubeconfig, context: &str) -> anyhow::Result<Config> {
    let context = file.contexts.iter().find(|it| it.name == context).and_then(|it| it.context.as_ref());
    let context = context.filter(|it| !it.cluster.is_empty()).context("it names no `cluster`; add one")?;
    let cluster = file.clusters.iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster.as_ref());
    let cluster =
        cluster.with_context(|| format!("there is no cluster {:?}; add it, or correct the name", context.cluster))?;
    let user = file.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref());

    let mut config = Config::new(server(cluster)?);
    config.default_namespace =
        context.namespace.clone().filter(|name| !name.is_empty()).unwrap_or(config.default_namespace);
    config.root_cert = authorities(cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.tls_server_name = cluster.tls_server_name.clone();
    config.proxy_url = proxy::choose(&config.cluster_url, cluster.proxy_url.as_deref(), |name| env::var(name).ok())?;
    config.auth_info = user.and_then(|user| user.auth_info.clone()).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(cluster.try_into()?);
    }
    credentials::check_certificate(&config)?;
    Ok(config)
}

fn server(cluster: &Cluster) -> anyhow::Result<Uri> {
    let url = cluster.server.as_deref().context("its cluster has no `server`; add the API's address")?;
    let mut parts =
        url.parse::<Uri>().context("its cluster's `server` is no URL; write https://HOST:PORT")?.into_parts();
    // Commands print the address, and kube would not send a password that stands in it.
    if let Some((_, host)) = parts.authority.as_ref().and_then(|authority| authority.as_str().rsplit_once('@')) {
        parts.authority = Some(host.parse()?);
    }
    Ok(Uri::from_parts(parts)?)
}

fn authorities(cluster: &Cluster) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
    let pem = match (&cluster.certificate_authority_data, &cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data).context("`certificate-authority-data` is not base64")?,
        (None, Some(file)) => fs::read(file).with_context(|| format!("cannot read the authority {file}"))?,
        (None, None) => return Ok(None),
    };
    let certificates = regatta_tls::certificates_in(&pem);
    ensure!(!certificates.is_empty(), "its cluster's authority holds no PEM certificate");
    Ok(Some(certificates.iter().map(|certificate| certificate.to_vec()).collect()))
}
