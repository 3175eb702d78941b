//! Who the server is (certificates), who a caller is (tokens), and what it may do (grants and roles).
#![allow(clippy::disallowed_methods, reason = "a simulation has no tokens")]

mod access;
mod caller;
mod certificates;
mod grant;
mod named;
mod records;
mod role;
mod tokens;

pub(crate) use self::{
    access::Access, caller::Caller, certificates::Certificates, named::NamedTokens, records::Record, tokens::Claims,
};
pub use self::{grant::Grant, role::Role, tokens::Tokens};
