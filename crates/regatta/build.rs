//! Links the executable at a fixed address.
//!
//! Each server runs it as a supervisor, and again as a sandbox. At a random address, every one of those would relocate
//! a megabyte of tables into memory of its own. The static build is mostly a replica, and keeps its random address.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let has = |name: &str, wanted: &str| env::var(name).is_ok_and(|values| values.split(',').any(|it| it == wanted));
    let is_dynamic_linux = has("CARGO_CFG_TARGET_OS", "linux")
        && has("CARGO_CFG_TARGET_ENV", "gnu")
        && !has("CARGO_CFG_TARGET_FEATURE", "crt-static");
    if is_dynamic_linux {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
