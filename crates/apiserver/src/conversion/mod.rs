//! A custom resource's conversion webhook: what it is asked, and how it is reached.

mod endpoint;
mod review;

pub(crate) use self::{endpoint::Endpoint, review::Review};
