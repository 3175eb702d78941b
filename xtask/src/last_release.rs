//! The source of the last release.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::{command, workspace};

/// A release moves this to its own commit.
pub const COMMIT: &str = "09c9317df0d9ed3531784a4a51a7576d1dd8110b";

/// Unpacks it into a new folder, and returns that.
pub fn unpack() -> Result<PathBuf> {
    let tree = workspace::path("target/last-release");
    if tree.exists() {
        fs::remove_dir_all(&tree).with_context(|| format!("cannot clear {}", tree.display()))?;
    }
    fs::create_dir_all(&tree)?;

    let archive = tree.join("source.tar");
    command::run(workspace::command("git").args(["archive", COMMIT, "--output"]).arg(&archive))
        .context("cannot read the last release; a shallow clone needs `git fetch --unshallow`")?;
    // With the commit's old times, cargo could take another release's build for this one's.
    command::run(workspace::command("tar").args(["--touch", "-xf"]).arg(&archive).arg("-C").arg(&tree))?;
    Ok(tree)
}
