//! The product as users meet it: a real `regatta up`, with real games.
#![allow(clippy::unwrap_used)]

mod clients;
mod daemon;
mod scenarios;
mod standalone;
mod world;
