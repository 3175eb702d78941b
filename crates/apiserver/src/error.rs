//! Why a server did not start.

use std::{io, net::SocketAddr, path::PathBuf};

/// Why [`Builder::start`](crate::Builder::start) failed, or a backup or restore of a [`Storage`](crate::Storage).
/// Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum StartError {
    /// Another program listens on the address.
    #[error("cannot listen on {address}: the port is already in use")]
    PortInUse { address: SocketAddr },
    /// The address cannot be listened on for another reason.
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    /// Another server runs on the same data folder.
    #[error("{} is already in use by another API server", path.display())]
    DataDirInUse { path: PathBuf },
    /// The data folder, or a file in it, cannot be read or written.
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    /// The disk is full, or a quota is used up. Nothing is lost, and the call can be made again.
    #[error("{cause}")]
    NoRoom { cause: String },
    /// A later release wrote the database. It is left untouched.
    #[error(
        "the database {} was written by a newer release: it has format {found}, and this release reads format {supported}",
        path.display()
    )]
    NewerDatabase { path: PathBuf, found: i64, supported: i64 },
    /// The database is corrupt. It is left untouched.
    #[error("the database {} is damaged, and was left untouched: {cause}", path.display())]
    DamagedDatabase { path: PathBuf, cause: String },
    /// The database is sound, or absent, but lacks what was committed to it. It is left untouched.
    #[error(
        "the database {} {cause}. Nothing was touched; its commits are recorded in {}",
        path.display(),
        witness.display()
    )]
    StaleDatabase { path: PathBuf, cause: String, witness: PathBuf },
    /// A key or certificate cannot be made or read.
    #[error("cannot set up credentials: {cause}")]
    Credentials { cause: String },
    /// A definition given to the builder, or the `default` namespace, was refused.
    #[error("cannot install {name}: {cause}")]
    Install { name: String, cause: String },
}

pub(crate) fn credentials_error(cause: impl ToString) -> StartError {
    StartError::Credentials { cause: cause.to_string() }
}
