//! The last release, built so that a test can upgrade from it.

use std::path::PathBuf;

use anyhow::Result;
use xtask::{command, images, last_release, workspace};

/// Its version may be today's, and so would its images' tag be.
pub(super) const TAG: &str = "last-release";
const PACKAGES: [&str; 2] = ["regatta", "regatta-sidecar"];

pub(super) struct LastRelease {
    pub(super) chart: PathBuf,
    pub(super) archives: Vec<PathBuf>,
}

/// Without optimization, which is several times quicker than the release's own `cargo xtask images`.
pub(super) fn build() -> Result<LastRelease> {
    let tree = last_release::unpack()?;
    let target = workspace::path("target/last-release-images");
    let host = command::read(workspace::command("rustc").args(["--print", "host-tuple"]))?;
    let host = host.trim();

    let mut cargo = workspace::command("cargo");
    cargo.current_dir(&tree).args(["build", "--locked", "--target", host, "--target-dir"]).arg(&target);
    cargo.args(PACKAGES.map(|package| format!("--package={package}")));
    cargo.envs([("CARGO_INCREMENTAL", "0"), ("CARGO_PROFILE_DEV_DEBUG", "0"), ("CARGO_PROFILE_DEV_STRIP", "true")]);
    command::run(cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static"))?;

    let pack = |package| {
        let archive = target.join(format!("{package}.tar"));
        images::pack(&target.join(host).join("debug").join(package), TAG, &archive).map(|()| archive)
    };
    Ok(LastRelease {
        chart: tree.join("charts/regatta"),
        archives: PACKAGES.into_iter().map(pack).collect::<Result<_>>()?,
    })
}
