//! The images of containers: pulled by skopeo, unpacked to one flat folder each, kept and removed.
//!
//! | Module | Holds |
//! |---|---|
//! | `name`, `logins`, `configuration` | Parsers of an image's name, of pull Secrets, and of what an image says of itself |
//! | `pulls` | Which pulls run or back off, and who waits for them, with no I/O |
//! | `pull`, `skopeo`, `error` | One pull from start to end, its calls of skopeo, and how it can fail |
//! | `helper`, `layer` | The child process of a pull, and how it applies a layer |
//! | `store`, `disk` | The images on disk, what their names stand for, and the room that is left |

mod configuration;
mod disk;
mod error;
mod helper;
mod image;
mod layer;
mod logins;
mod name;
mod pull;
mod pulls;
mod skopeo;
mod store;

pub(crate) use disk::Room;
pub(crate) use error::PullError;
pub use helper::{IMAGE_HELPER, run_image_helper};
pub(crate) use image::Image;
pub(crate) use logins::{Login, logins_in};
pub(crate) use name::{ImageName, PullPolicy};
pub(crate) use pull::Puller;
pub(crate) use pulls::{Pulls, Request, Status};
pub(crate) use store::{Lookup, Store};
