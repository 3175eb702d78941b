//! Who the server is (certificates), who a caller is (tokens), and what it may do (grants).

mod certificates;
mod grant;
mod tokens;

pub(crate) use self::{certificates::Certificates, grant::Access, tokens::Caller};
pub use self::{grant::Grant, tokens::Tokens};
use crate::{StartError, data_dir::DataDir};

/// A secret from the data folder, or a fresh one if it has none or there is no folder.
fn load_or_create(
    folder: Option<&DataDir>,
    file: &str,
    make: impl FnOnce() -> Result<String, StartError>,
) -> Result<String, StartError> {
    match folder {
        Some(folder) => folder.read_or_create(file, make),
        None => make(),
    }
}

fn credentials_error(cause: impl ToString) -> StartError {
    StartError::Credentials { cause: cause.to_string() }
}
