//! Who the server is (certificates), who a caller is (tokens), and what it may do (grants).

mod certificates;
mod grant;
mod tokens;

pub(crate) use self::{certificates::Certificates, grant::Access, tokens::Caller};
pub use self::{grant::Grant, tokens::Tokens};
