//! Who sent a request.

use std::sync::Arc;

use super::{access::Access, grant::Grant, named::NamedToken};
use crate::status_error::ApiResult;

pub(crate) enum Caller {
    Admin,
    Pod(Grant),
    Named(Arc<NamedToken>),
}

impl Caller {
    pub(crate) fn authorise(&self, access: &Access) -> ApiResult<()> {
        match self {
            Self::Admin => Ok(()),
            Self::Pod(grant) => grant.check(access),
            Self::Named(token) => token.check(access),
        }
    }
}
