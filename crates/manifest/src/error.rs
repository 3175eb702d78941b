use std::{
    fmt::{self, Display},
    path::Path,
    sync::Arc,
};

use crate::quote::{MAX_LINE_BYTES, abridge};

/// Why a text cannot be read, and where: `fleet.yaml:7: CAUSE`, or `line 7: CAUSE` for a body.
#[derive(Debug)]
pub struct Error {
    file: Option<Arc<Path>>,
    line: Option<u64>,
    cause: String,
}

impl Error {
    pub(crate) fn new(line: impl Into<Option<u64>>, cause: impl Display) -> Self {
        Self { file: None, line: line.into(), cause: abridge(&cause.to_string(), MAX_LINE_BYTES) }
    }

    pub(crate) fn in_file(self, file: Option<Arc<Path>>) -> Self {
        Self { file, ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        f.write_str(&self.cause)
    }
}

impl std::error::Error for Error {}
