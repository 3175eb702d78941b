//! Which cluster a command talks to.

use std::path::Path;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};

/// From `file`, or else from wherever `kubectl` would look.
pub(crate) async fn load(file: Option<&Path>) -> anyhow::Result<kube::Config> {
    match file {
        Some(file) => {
            Ok(kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &KubeConfigOptions::default())
                .await?)
        }
        None => kube::Config::infer().await.context("cannot find a cluster; pass --kubeconfig"),
    }
}
