//! Results of I/O. Errors name the step which failed, since the kernel's own say little more than "Invalid argument".

use std::{fmt::Display, io};

pub(crate) trait Step<T> {
    /// The error reads "cannot STEP: CAUSE".
    fn step(self, step: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {step}: {error}"))
        })
    }
}

pub(crate) fn absent_is_none<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
