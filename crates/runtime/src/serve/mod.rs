//! The manager's two ports: one for probes and metrics, and one for admission and conversion webhooks.

mod admission;
mod conversion;
mod endpoints;
mod port;
mod webhooks;

pub use self::{
    admission::{Admission, Denial, Operation, Webhook},
    conversion::Conversion,
    endpoints::Endpoints,
    webhooks::Webhooks,
};
