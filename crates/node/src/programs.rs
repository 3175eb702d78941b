//! The outside programs that containers need. Plain processes need none of them.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

/// An ordinary user's `PATH` often lacks these, and Debian puts runc there.
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/local/sbin", "/usr/sbin"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Program {
    Runc,
    Pasta,
    Skopeo,
    Newuidmap,
    Newgidmap,
    Unshare,
    Nsenter,
}

impl Program {
    /// What containers need in addition when the daemon is not root.
    pub(crate) const ROOTLESS: [Self; 4] = [Self::Newuidmap, Self::Newgidmap, Self::Unshare, Self::Nsenter];

    /// The error is for the user, and has the command that installs the program.
    pub(crate) fn find(self) -> Result<PathBuf, String> {
        self.locate().ok_or_else(|| describe_missing(&[self]))
    }

    /// Names all that are missing at once, so that one command installs them.
    pub(crate) fn require(programs: impl IntoIterator<Item = Self>) -> Result<(), String> {
        let missing: Vec<_> = programs.into_iter().filter(|program| program.locate().is_none()).collect();
        if missing.is_empty() { Ok(()) } else { Err(describe_missing(&missing)) }
    }

    fn locate(self) -> Option<PathBuf> {
        let path = env::var_os("PATH").unwrap_or_default();
        // A relative folder would mean something else to a child with another working directory.
        let folders = env::split_paths(&path).filter(|folder| folder.is_absolute());
        let folders = folders.chain(SYSTEM_FOLDERS.map(PathBuf::from));
        folders.map(|folder| folder.join(self.name())).find(|file| is_executable(file))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Runc => "runc",
            Self::Pasta => "pasta",
            Self::Skopeo => "skopeo",
            Self::Newuidmap => "newuidmap",
            Self::Newgidmap => "newgidmap",
            Self::Unshare => "unshare",
            Self::Nsenter => "nsenter",
        }
    }

    fn apt_package(self) -> &'static str {
        match self {
            Self::Runc | Self::Skopeo => self.name(),
            Self::Pasta => "passt",
            Self::Newuidmap | Self::Newgidmap => "uidmap",
            Self::Unshare | Self::Nsenter => "util-linux",
        }
    }

    fn dnf_package(self) -> &'static str {
        match self {
            Self::Newuidmap | Self::Newgidmap => "shadow-utils",
            _ => self.apt_package(),
        }
    }
}

fn is_executable(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

fn describe_missing(programs: &[Program]) -> String {
    let list = |word: fn(Program) -> &'static str, separator| {
        let mut words: Vec<_> = programs.iter().copied().map(word).collect();
        words.dedup();
        words.join(separator)
    };
    format!(
        "Containers need {}, which this machine lacks. Run `sudo apt install {}` or `sudo dnf install {}`",
        list(Program::name, ", "),
        list(Program::apt_package, " "),
        list(Program::dnf_package, " "),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_command_installs_all_that_is_missing() {
        assert_eq!(
            describe_missing(&[Program::Pasta, Program::Newuidmap, Program::Newgidmap]),
            "Containers need pasta, newuidmap, newgidmap, which this machine lacks. \
             Run `sudo apt install passt uidmap` or `sudo dnf install passt shadow-utils`"
        );
    }
}
