//! What Regatta's ports share: a [`Listener`] for connections, and then an [`BodyLimiter`] for each request.

mod limiter;
mod listener;
mod net;

pub use limiter::{BodyError, BodyLimiter, Permit, Quota};
pub use listener::{Listener, MAX_HEAD_BYTES, Visit, allow_many_connections};
pub use net::{add_warnings, http_server, warnings_in};
