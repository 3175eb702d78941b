//! Pushing image archives to a registry, with skopeo.

use std::path::Path;

use anyhow::{Context, Result};

use super::destination::Destination;
use crate::command;
use crate::workspace::{self, VERSION};

pub(super) fn ensure_skopeo() -> Result<()> {
    command::read(workspace::command("skopeo").arg("--version")).context("pushing needs skopeo; install it first")?;
    Ok(())
}

pub(super) fn push(archive: &Path, destination: &Destination, name: &str) -> Result<()> {
    let reference = format!("{destination}/{name}:{VERSION}");
    let mut skopeo = workspace::command("skopeo");
    skopeo.args(["copy", "--quiet"]);
    // As with Docker, a registry on this machine may speak plain HTTP.
    if destination.is_loopback() {
        skopeo.arg("--dest-tls-verify=false");
    }
    skopeo.arg(format!("oci-archive:{}", archive.display())).arg(format!("docker://{reference}"));
    command::run(&mut skopeo).with_context(|| format!("cannot push {reference}"))?;
    println!("pushed {reference}");
    Ok(())
}
