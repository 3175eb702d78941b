use kube::core::Status;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The API server answered with a failure.
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    /// No usable answer came. A write may still have taken effect.
    #[error("no answer from the API server: {0}")]
    Transport(Box<kube::Error>),
    /// The request could not be built, for example because the object has no name.
    #[error("cannot build the request: {0}")]
    Request(#[from] kube::core::request::Error),
    /// The object could not be written as JSON.
    #[error("cannot encode the object: {0}")]
    Encode(#[from] serde_json::Error),
    /// A merge patch, or its `metadata`, was no JSON object.
    #[error("a merge patch and its metadata must be JSON objects")]
    MalformedPatch,
    /// A conditional write needs an object that was read from the API or a cache.
    #[error("the object has no resourceVersion to be conditional on")]
    Unversioned,
    /// The kind has namespaces, and the key has none.
    #[error("the key {0} needs a namespace")]
    NoNamespace(crate::Key),
    /// An owner reference would not be valid.
    #[error("cannot set the owner: {0}")]
    Ownership(String),
    /// A listed object does not fit its type.
    #[error("cannot decode {0}")]
    Decode(String),
    /// A controller tried to write after its process had lost the lease. Nothing was sent.
    #[error("this process no longer leads")]
    NotLeader,
}

impl Error {
    /// The API server's answer, if there was one.
    pub fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            _ => None,
        }
    }

    /// Whether the object changed after the caller saw it, or another manager owns a field that was applied.
    pub fn is_conflict(&self) -> bool {
        self.status().is_some_and(Status::is_conflict)
    }

    /// Whether the object does not exist.
    pub fn is_not_found(&self) -> bool {
        self.status().is_some_and(Status::is_not_found)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Transport(Box::new(other)),
        }
    }
}

/// For requests where an object that is gone is no failure.
pub trait IgnoreNotFound<T> {
    /// Turns "not found" into `Ok(None)`.
    fn ignore_not_found(self) -> Result<Option<T>, Error>;
}

impl<T> IgnoreNotFound<T> for Result<T, Error> {
    fn ignore_not_found(self) -> Result<Option<T>, Error> {
        match self {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }
}
