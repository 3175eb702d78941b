//! The keys that the data folder keeps.

use crate::{StartError, data_dir::DataDir};

/// A secret from the data folder, or a fresh one if it has none or there is no folder.
pub(super) fn load_or_create(
    folder: Option<&DataDir>,
    file: &str,
    make: impl FnOnce() -> Result<String, StartError>,
) -> Result<String, StartError> {
    match folder {
        Some(folder) => folder.read_or_create(file, make),
        None => make(),
    }
}

pub(super) fn credentials_error(cause: impl ToString) -> StartError {
    StartError::Credentials { cause: cause.to_string() }
}
