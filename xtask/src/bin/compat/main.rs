//! `cargo xtask compat`: checks that programs written for the last release still build.

mod api;
mod controllers;
mod declaration;

use clap::Parser;

/// Check today's public crates against the last release.
#[derive(Parser)]
#[command(bin_name = "cargo xtask compat")]
enum Check {
    /// Fail if a documented item has gone or changed.
    Api,
    /// Build that release's example controllers, and the one in its manual, against today's crates.
    Controllers,
}

fn main() -> anyhow::Result<()> {
    match Check::parse() {
        Check::Api => api::check(),
        Check::Controllers => controllers::check(),
    }
}
