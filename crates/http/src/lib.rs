//! What Regatta's ports share: a [`Listener`] for connections, and then an [`Intake`] for each request.

mod intake;
mod listener;
mod net;

pub use intake::{BodyError, Claim, Intake, Quota};
pub use listener::{LARGEST_HEAD, Listener, Visit, allow_many_connections};
pub use net::{add_warnings, http_server, warnings_in};
