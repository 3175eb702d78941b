//! The HTTP server behind each of Regatta's ports. Only the sidecar has its own.
//!
//! A [`Server`] accepts connections within its [`Limits`], and gives each request to a handler. The handler
//! tells the [`ConnectionHandle`] when a client has authenticated, and reads the body through a [`BodyLimiter`].

mod bind;
mod connection;
mod limiter;
mod limits;
mod listener;
mod response;
mod server;
mod warnings;

pub use bind::{bind_tcp, bind_udp};
pub use connection::ConnectionHandle;
pub use limiter::{BodyError, BodyLimiter, Permit, Quota};
pub use limits::Limits;
pub use listener::allow_many_connections;
pub use response::response;
pub use server::Server;
pub use warnings::{add_warnings, warnings_in};
