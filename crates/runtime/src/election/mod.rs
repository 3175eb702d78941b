//! Leader election on a Lease.
//!
//! Leadership saves work and conflicts, but is no lock: a leader can be frozen between deciding on a
//! write and sending it. Safety comes from writes that are conditional on a version.

mod candidate;
mod elector;
mod leadership;
mod settings;

pub(crate) use self::elector::Elector;
pub use self::{leadership::Leadership, settings::Election};
