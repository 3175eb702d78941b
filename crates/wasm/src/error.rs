use std::time::Duration;

/// Why a plug-in did not start, or a call gave no output.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("not a usable WebAssembly module: {0}")]
    Invalid(String),
    #[error("the module imports {name:?} from {module:?}, which this host does not offer")]
    UnknownImport { module: String, name: String },
    #[error("the module exports no function {0:?}")]
    UnknownFunction(String),
    #[error("the function {0:?} must take no arguments, and return an i32 or nothing")]
    Signature(String),
    #[error("the plug-in needs more than its time limit of {0:?}")]
    TimeLimit(Duration),
    #[error("the plug-in needs more than its memory limit of {0} bytes")]
    MemoryLimit(usize),
    #[error("the plug-in made an HTTP request, but no hosts are allowed")]
    HttpRefused,
    #[error("the plug-in reported an error: {0}")]
    Reported(String),
    #[error("the plug-in ended with status {0}")]
    Status(i32),
    #[error("the plug-in crashed: {0}")]
    Trap(String),
    #[error("the WebAssembly interpreter failed on this module")]
    Interpreter,
}

// A host function's error travels through the interpreter and comes out unchanged.
impl wasmi::errors::HostError for Error {}

impl From<Error> for wasmi::Error {
    fn from(error: Error) -> Self {
        Self::host(error)
    }
}

const MAX_EXCERPT: usize = 2048;

/// Text that the plug-in chose, cut to a size that suits a log line or an error.
pub(crate) fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(MAX_EXCERPT)]).trim_end().to_owned()
}
