//! How a pull can fail.

use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};

/// It continues the words "Cannot pull IMAGE: ". A `String` holds the words of whoever found the fault.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub(crate) enum PullError {
    #[error("the registry denies access ({0}). Check the name, and the login in imagePullSecrets or of `docker login`")]
    Denied(String),
    #[error("the registry has no such repository or tag ({0})")]
    NotFound(String),
    #[error("the image is not for this machine ({detail}). Build it with --platform linux/{needed}")]
    WrongPlatform { needed: String, detail: String },
    #[error("the download was cut off ({0})")]
    CutOff(String),
    #[error("nothing has arrived for {0} s")]
    Stalled(u64),
    #[error("the image is damaged ({0}). Push or save it again")]
    Damaged(String),
    #[error("a layer has a path outside its root: {0:?}")]
    OutsideRoot(String),
    #[error("it is not a container image in Docker's format or OCI's ({0})")]
    NotAnImage(String),
    #[error("the disk of the data folder is full")]
    DiskFull,
    #[error("{0}")]
    Other(String),
}

impl PullError {
    /// For `map_err`. `action` continues the word "cannot".
    pub(super) fn cannot(action: impl std::fmt::Display) -> impl FnOnce(io::Error) -> Self {
        move |error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Other(format!("cannot {action}: {error}")),
        }
    }
}
