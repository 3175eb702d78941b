//! Regatta's TLS.
//!
//! An [`Authority`] issues certificates. A port is served with a [`ServerTls`], which a [`Reloader`] replaces when its
//! files or Secrets change. [`client_config`] is for calls to other replicas, other clusters and webhooks.

mod authority;
mod config;
mod optional;
mod pem;
mod reload;
mod trust;

pub use self::{
    authority::Authority,
    config::{ClientAuth, Current, ServerTls, client_config, connector},
    pem::{Pair, certificates_in},
    reload::{Mode, Reloader, Sources},
    trust::{provider, roots},
};
