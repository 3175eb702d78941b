//! Why a program's files cannot be told.

use std::{
    io,
    path::{Path, PathBuf},
};

pub(crate) const MAX_GIGABYTES: u64 = 20;
pub(crate) const MAX_FILES: usize = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path:?}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("the program is past the limit of {MAX_GIGABYTES} GB at {0:?}")]
    TooLarge(PathBuf),
    #[error("the program is past the limit of {MAX_FILES} files at {0:?}")]
    TooManyFiles(PathBuf),
}

pub(crate) fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Unreadable { path: path.into(), cause }
}
