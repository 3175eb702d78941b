//! The demo game, as an unpacked root and as an image of that root.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use xtask::command;

/// The name that a daemon maps to the game's program.
const LOCAL_IMAGE: &str = "game";
/// Within the root.
pub(super) const COMMAND: [&str; 2] = ["/regatta", "demo-game"];

pub(super) struct Game {
    pub(super) root: PathBuf,
    archive: PathBuf,
}

impl Game {
    /// The program is copied, since a game that shared its pages with the supervisor would lower that one's PSS.
    pub(super) fn pack(regatta: &Path, folder: &Path) -> Result<Self> {
        let root = folder.join("rootfs");
        copy_into(&root, regatta, COMMAND[0])?;
        // For a static program, `ldd` fails and lists nothing.
        let listing = Command::new("ldd").arg(regatta).output().context("cannot run ldd")?.stdout;
        for library in String::from_utf8(listing)?.split_whitespace().filter(|word| word.starts_with('/')) {
            copy_into(&root, Path::new(library), library)?;
        }

        let layer = folder.join("layer.tar");
        let archive = folder.join("image.tar");
        command::run(Command::new("tar").arg("-cf").arg(&layer).arg("-C").arg(&root).arg("."))?;
        let ends = [format!("tarball:{}", layer.display()), format!("oci-archive:{}", archive.display())];
        command::read(Command::new("skopeo").args(["copy", "--quiet", "--insecure-policy"]).args(ends))?;
        Ok(Self { root, archive })
    }

    /// The flag under which a daemon runs [`Self::as_process`].
    pub(super) fn image_flag(&self) -> String {
        format!("--image={LOCAL_IMAGE}='{}{}' {}", self.root.display(), COMMAND[0], COMMAND[1])
    }

    pub(super) fn as_process() -> Value {
        json!({"name": "game", "image": LOCAL_IMAGE})
    }

    pub(super) fn as_container(&self) -> Value {
        let image = format!("oci-archive:{}", self.archive.display());
        json!({"name": "game", "image": image, "imagePullPolicy": "IfNotPresent", "command": COMMAND})
    }
}

fn copy_into(root: &Path, file: &Path, place: &str) -> Result<()> {
    let copy = root.join(place.trim_start_matches('/'));
    fs::create_dir_all(copy.parent().unwrap_or(root))?;
    fs::copy(file, copy).with_context(|| format!("cannot copy {}", file.display()))?;
    Ok(())
}
