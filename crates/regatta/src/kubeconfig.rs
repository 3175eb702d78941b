//! Which cluster is meant, for the commands that make no sense on a `regatta up`.

use std::{path::Path, sync::Arc};

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};
use regatta_allocator::tls;

/// From `file`, or else from wherever `kubectl` would look.
pub(crate) async fn load(file: Option<&Path>, context: Option<String>) -> anyhow::Result<kube::Config> {
    // kube takes the process's provider. It fails only if there is one already.
    _ = Arc::unwrap_or_clone(tls::provider()).install_default();
    let options = KubeConfigOptions { context, ..Default::default() };
    match file {
        Some(file) => Ok(kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?),
        None if options.context.is_some() => Ok(kube::Config::from_kubeconfig(&options).await?),
        None => kube::Config::infer().await.context("cannot find a cluster; pass --kubeconfig"),
    }
}
