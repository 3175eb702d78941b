//! Executables that need nothing else in their image.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::{command, workspace};

/// Apart from the usual builds, so that neither waits for the other's lock.
const TARGET_DIR: &str = "target/static";

/// How an executable is optimized. The sidecar has a profile of its own, since its size is checked.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Profile {
    Release,
    /// Enough for tests, and much quicker to build
    Quick,
}

pub struct Recipe {
    pub(super) package: &'static str,
    profile: &'static str,
    features: &'static str,
    rustc_flags: &'static [&'static str],
}

pub const ORCHESTRATOR: Recipe = Recipe { package: "regatta", profile: "release", features: "", rustc_flags: &[] };

pub(super) const EXAMPLE: Recipe = Recipe { package: "auto-restart", ..ORCHESTRATOR };

pub const LAB: Recipe = Recipe { package: "regatta-lab", ..ORCHESTRATOR };

pub(super) const SIDECAR: Recipe = Recipe {
    package: "regatta-sidecar",
    profile: "sidecar",
    // The sidecar never prints the traces that h2 is full of.
    features: "tracing/release_max_level_debug",
    rustc_flags: &[
        // A fixed address needs no relocations, and so more pages are shared between sidecars.
        "-Crelocation-model=static",
        // At a fixed address, a table's entries are twice as wide, and larger than branches.
        "-Cjump-tables=no",
        "-Clink-arg=-Txtask/sidecar.ld",
    ],
};

impl Recipe {
    pub(super) fn with(self, profile: Profile) -> Self {
        if profile == Profile::Quick { Self { profile: "quick", ..self } } else { self }
    }

    pub(super) fn build(&self) -> Result<Vec<u8>> {
        let executable = workspace::read(&self.compile()?)?;
        ensure_static(self.package, &executable)?;
        println!("{}: {} bytes, static", self.package, executable.len());
        Ok(executable)
    }

    /// Builds the package by itself, so that it gets no features that only other crates ask for.
    pub fn compile(&self) -> Result<PathBuf> {
        let Self { package, profile, features, rustc_flags } = *self;
        let host = command::read(workspace::command("rustc").args(["--print", "host-tuple"]))?;
        let host = host.trim();
        ensure!(host.contains("-linux-"), "images can only be built on Linux, and this is {host}");
        let flags = [&["-Ctarget-feature=+crt-static"], rustc_flags].concat();
        command::run(
            workspace::command("cargo")
                .args(["build", "--package", package, "--bin", package, "--features", features, "--profile", profile])
                // With the orchestrator's features, the others need no dependency built a second time.
                .args((package != SIDECAR.package).then(|| format!("--package={}", ORCHESTRATOR.package)))
                .args(["--config", &format!("profile.{profile}.strip=true"), "--target-dir", TARGET_DIR])
                // Not in the profile itself, since it would make `cargo install` wait minutes on one core.
                .args(["--config", &format!("profile.{profile}.lto={}", profile != "quick")])
                // A package with settings of its own does not inherit that one.
                .args(["--config", &format!("profile.release.package.{}.strip=true", ORCHESTRATOR.package)])
                // A replica waits for Kubernetes, so its resident code counts for more than its speed.
                .args(["--config", r#"profile.release.package.regatta-orchestrator.opt-level="s""#])
                // Naming the target keeps the flags away from procedural macros, which cannot be static.
                .args(["--target", host])
                .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")),
        )?;
        Ok(workspace::path(format!("{TARGET_DIR}/{host}/{profile}/{package}")))
    }
}

pub(super) fn ensure_static(name: &str, executable: &[u8]) -> Result<()> {
    let dynamic = names_a_loader(executable).with_context(|| format!("{name} is not a 64-bit ELF executable"))?;
    ensure!(!dynamic, "{name} is linked dynamically, and its image has no libraries");
    Ok(())
}

/// Whether a program header asks for a dynamic loader. `None` if this is not little-endian ELF64.
fn names_a_loader(elf: &[u8]) -> Option<bool> {
    const PT_INTERP: [u8; 4] = 3u32.to_le_bytes();
    const HEADER_SIZE: usize = 56;

    elf.strip_prefix(b"\x7fELF\x02\x01")?;
    let offset = u64::from_le_bytes(*elf.get(0x20..)?.first_chunk()?);
    let count = u16::from_le_bytes(*elf.get(0x38..)?.first_chunk()?);
    let headers = elf.get(usize::try_from(offset).ok()?..)?.get(..usize::from(count) * HEADER_SIZE)?;
    Some(headers.chunks(HEADER_SIZE).any(|header| header.starts_with(&PT_INTERP)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOAD: u8 = 1;
    const DYNAMIC: u8 = 2;
    const INTERP: u8 = 3;

    fn elf(segments: &[u8]) -> Vec<u8> {
        let mut elf = b"\x7fELF\x02\x01".to_vec();
        elf.resize(64, 0);
        elf[0x20] = 64;
        elf[0x38] = segments.len().try_into().unwrap();
        for &kind in segments {
            elf.push(kind);
            elf.extend([0; 55]);
        }
        elf
    }

    #[test]
    fn an_executable_that_relocates_itself_is_static() {
        ensure_static("game", &elf(&[LOAD, DYNAMIC])).unwrap();
    }

    #[test]
    fn an_executable_that_needs_a_loader_is_refused() {
        let error = ensure_static("game", &elf(&[LOAD, INTERP])).unwrap_err();
        assert!(error.to_string().contains("linked dynamically"));
    }

    #[test]
    fn scripts_and_truncated_files_are_refused() {
        assert_eq!(names_a_loader(b"#!/bin/sh"), None);
        assert_eq!(names_a_loader(&elf(&[LOAD])[..100]), None);
    }
}
