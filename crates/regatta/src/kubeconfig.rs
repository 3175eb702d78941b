//! Which cluster is meant, for the commands that make no sense on a `regatta up`.

use std::path::Path;

use anyhow::Context;
pub(crate) use regatta_ctl::kubeconfig::client;

/// From `file`, or else from wherever `kubectl` would look.
pub(crate) fn load(file: Option<&Path>, context: Option<&str>) -> anyhow::Result<kube::Config> {
    match regatta_ctl::kubeconfig::load(file, context)? {
        Some((config, _)) => Ok(config),
        None => kube::Config::incluster().context("cannot find a cluster; pass --kubeconfig"),
    }
}
