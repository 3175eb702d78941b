//! YAML and JSON from outside, read within limits.
//!
//! | From | Through |
//! |---|---|
//! | A user's YAML or JSON file | [`read_file`] |
//! | A JSON body | [`json`] |
//! | A YAML body | [`read_body`] |
//!
//! Whatever an error quotes from them is bounded by [`quote`], and reaches a terminal through [`Printable`].

mod body;
mod error;
mod file;
mod json;
mod node;
mod printable;
pub mod quote;
#[cfg(test)]
mod tests;
mod yaml;

pub use body::read_body;
pub use error::Error;
pub use file::{Document, read_file, read_with_warnings};
pub use json::{MAX_NODES, drop_nulls, is_empty, items, json, json_comment, unambiguous_json};
pub use printable::{Printable, escape_controls};
pub use yaml::yaml_error;
