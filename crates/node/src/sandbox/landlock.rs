//! Landlock. A process under any ruleset can trace none outside it, nor look through their entries in `/proc`.
//!
//! Each function does as much as the kernel allows, which may be nothing.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope,
    path_beneath_rules,
};

use crate::step::Step;

/// The newest whose rights are known to be safe to grant and to withhold.
const NEWEST: ABI = ABI::V9;

pub(crate) fn is_available() -> bool {
    supports(AccessFs::Execute)
}

fn supports(right: AccessFs) -> bool {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(right).is_ok()
}

/// From now on, this process and its children can signal only each other. A hook can still signal its game.
pub(crate) fn scope_signals() -> io::Result<()> {
    restrict(|| Ruleset::default().scope(Scope::Signal)?.create()?.restrict_self())
}

/// For a game that has a mount namespace: forbids only tracing, mounting and making block devices.
pub(super) fn fence() -> io::Result<()> {
    // The first version of Landlock would also keep a game from moving its files between folders.
    if !supports(AccessFs::Refer) {
        return Ok(());
    }
    restrict(|| {
        let ruleset = Ruleset::default().handle_access(AccessFs::Refer | AccessFs::MakeBlock)?.create()?;
        ruleset.add_rules(path_beneath_rules(["/"], AccessFs::Refer))?.restrict_self()
    })
}

/// For a game that has no mount namespace. Landlock can only allow, so this allows all that is beside the way to
/// `data_dir`. The folders on that way can be listed, but take no new files.
pub(super) fn hide<'a>(
    data_dir: &Path,
    writable: impl Iterator<Item = &'a PathBuf>,
    readable: Option<PathBuf>,
) -> io::Result<()> {
    let entries = data_dir.ancestors().skip(1).flat_map(fs::read_dir).flatten().flatten();
    // A rule on a link would apply to its target, which may be the data folder.
    let entries = entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()));
    let allowed = entries.map(|entry| entry.path()).filter(|path| !data_dir.starts_with(path));
    let everything = AccessFs::from_all(NEWEST);
    restrict(|| {
        let ruleset = Ruleset::default().handle_access(everything)?.create()?;
        let ruleset = ruleset.add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?;
        let ruleset = ruleset.add_rules(path_beneath_rules(readable, AccessFs::from_read(NEWEST)))?;
        ruleset.add_rules(path_beneath_rules(allowed.chain(writable.cloned()), everything))?.restrict_self()
    })
}

fn restrict<T>(apply: impl FnOnce() -> Result<T, RulesetError>) -> io::Result<()> {
    apply().map(drop).map_err(io::Error::other).step("apply Landlock")
}
