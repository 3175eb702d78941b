//! Runs small modules, written in WebAssembly's text format, through the public API.

mod extism;
mod lifecycle;
mod limits;
mod loading;
mod logging;
mod support;
mod wasi;
