//! The manager's two ports: one for probes and metrics, and one for admission webhooks.

mod admission;
mod endpoints;
mod port;
mod webhooks;

pub use self::{
    admission::{Admission, Denial, Operation, Webhook},
    endpoints::Endpoints,
    webhooks::Webhooks,
};
