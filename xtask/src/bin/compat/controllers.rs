//! Builds the controllers that the last release showed, unchanged, against today's crates.

use std::fs;

use anyhow::{Context, Result};
use xtask::{command, last_release, workspace};

/// The examples' workspace takes in every folder beside them.
const MANUAL_PACKAGE: &str = "examples/controllers/manual";

pub(crate) fn check() -> Result<()> {
    let tree = last_release::unpack()?;
    let todays_crates = format!("\"{}/", workspace::path("crates").display());

    let manual = fs::read_to_string(tree.join("docs/controllers.md"))?;
    let dependencies = first_block(&manual, "toml")?.replace("\"PATH/TO/regatta/crates/", &todays_crates);
    let manifest = format!("[package]\nname = \"manual\"\nedition = \"2024\"\n\n{dependencies}");
    workspace::write(&tree.join(MANUAL_PACKAGE).join("Cargo.toml"), manifest.as_bytes())?;
    workspace::write(&tree.join(MANUAL_PACKAGE).join("src/main.rs"), first_block(&manual, "rust")?.as_bytes())?;

    let root = tree.join("Cargo.toml");
    let mut manifest = String::new();
    for line in fs::read_to_string(&root)?.lines() {
        match line.split(' ').next() {
            Some("members") => manifest += "members = [\"examples/controllers/*\"]",
            Some("default-members") => {}
            _ => manifest += &line.replace("\"crates/", &todays_crates),
        }
        manifest.push('\n');
    }
    workspace::write(&root, manifest.as_bytes())?;

    // It has the versions that today's crates need.
    fs::copy(workspace::path("Cargo.lock"), tree.join("Cargo.lock")).context("cannot copy Cargo.lock")?;

    let mut cargo = workspace::command("cargo");
    cargo.args(["check", "--workspace", "--all-targets", "--manifest-path"]).arg(root);
    command::run(cargo.arg("--target-dir=target/last-release-controllers"))?;
    println!("The controllers of the last release build.");
    Ok(())
}

fn first_block<'a>(page: &'a str, language: &str) -> Result<&'a str> {
    let block = || {
        let (_, from_fence) = page.split_once(&format!("```{language}"))?;
        let (_, from_code) = from_fence.split_once('\n')?;
        Some(from_code.split_once("```")?.0)
    };
    block().with_context(|| format!("the manual has no block of {language}"))
}
