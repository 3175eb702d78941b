//! Between the service's messages and the Kubernetes form: pure conversions, in both directions.

mod codes;
mod json;
mod request;
mod response;

pub(crate) use self::{
    codes::{PARTY_CONFLICT, UNALLOCATED, grpc_code, http_code, refusal_code},
    request::{to_message, to_spec},
};
