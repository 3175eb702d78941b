//! How much of the disk images take, and how much is left.

use std::{fs, path::Path};

const MIB: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Room {
    Ample,
    /// Unused images should go.
    Short,
    /// A pull must stop. What is left is for the database and the games that run.
    Exhausted,
}

impl Room {
    pub(super) fn at(path: &Path) -> Self {
        Self::after_writing(path, 0)
    }

    /// A file system that cannot say gets the benefit of the doubt, since a write will still tell.
    pub(crate) fn after_writing(path: &Path, bytes: u64) -> Self {
        rustix::fs::statvfs(path).map_or(Self::Ample, |disk| {
            let available = disk.f_bavail.saturating_mul(disk.f_frsize).saturating_sub(bytes);
            Self::of(available, disk.f_blocks.saturating_mul(disk.f_frsize))
        })
    }

    fn of(available: u64, capacity: u64) -> Self {
        if available < (capacity / 50).min(512 * MIB) {
            Self::Exhausted
        } else if available < (capacity / 10).min(10_240 * MIB) {
            Self::Short
        } else {
            Self::Ample
        }
    }
}

/// The size of the files beneath a folder. Those that vanish meanwhile count as empty.
pub(super) fn bytes_in(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => bytes_in(&entry.path()),
        Ok(metadata) => metadata.len(),
        Err(_) => 0,
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

pub(super) fn megabytes(bytes: u64) -> String {
    format!("{} MB", bytes.div_ceil(1_000_000))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn room_is_a_share_of_a_small_disk_and_a_fixed_amount_of_a_large_one() {
        for (available, capacity, room) in [
            (100, 1000, Room::Ample),
            (99, 1000, Room::Short),
            (19, 1000, Room::Exhausted),
            (10_240, 4_000_000, Room::Ample),
            (512, 4_000_000, Room::Short),
            (511, 4_000_000, Room::Exhausted),
            (0, 0, Room::Ample),
        ] {
            assert_eq!(Room::of(available * MIB, capacity * MIB), room, "{available} of {capacity}");
        }
    }
}
