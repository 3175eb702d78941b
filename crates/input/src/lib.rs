//! What comes from outside: files, request bodies and connections, each taken in within limits.
//!
//! | From | Through |
//! |---|---|
//! | A user's YAML or JSON file, or a YAML body | [`manifest`] |
//! | A JSON body | [`json`] |
//! | A PEM file | [`pem`] |
//! | A port | [`Listener`], and then [`Intake`] for each request |
//!
//! Whatever is quoted from them is bounded by [`quote`], and reaches a terminal through [`Printable`].

mod error;
mod intake;
mod json;
mod listener;
pub mod manifest;
mod printable;
pub mod quote;
mod text;

pub use error::Error;
pub use intake::{BodyError, Claim, Intake, Quota};
pub use json::{MOST_NODES, json, unambiguous_json};
pub use listener::{LARGEST_HEAD, Listener, Visit, allow_many_connections};
pub use printable::{Printable, escape_controls};
pub use text::pem;
