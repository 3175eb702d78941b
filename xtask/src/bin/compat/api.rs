//! Compares the items of the public crates, as rustdoc lists them, with those of the last release.
//!
//! Version numbers play no part. An item that has gone fails the check, and so does any change to a signature, and
//! a new field or variant of an exhaustive type. A trait's new method passes, so that needs a reviewer's eye.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use xtask::{command, last_release, workspace};

use crate::declaration;

const PUBLIC_CRATES: [&str; 3] = ["regatta-api", "regatta-runtime", "regatta-apiserver"];
/// It is internal, but for the items that `regatta-api` exports again.
const MODEL: &str = "regatta-model";
const COMPATIBLE_CHANGES: &str = "xtask/compatible-changes.txt";

/// Each item's declaration, with that of the item that holds it.
type Items = BTreeMap<String, Option<String>>;

pub(crate) fn check() -> Result<()> {
    let mut cargo = workspace::command("cargo");
    // Cargo would give both trees' crates the same file names. A wrapper changes the names, and this one does no more.
    cargo.env("RUSTC_WORKSPACE_WRAPPER", "env");
    let mut expected = public_items(cargo, &last_release::unpack()?)?;
    apply_compatible_changes(&mut expected)?;
    let current = public_items(workspace::command("cargo"), &workspace::path("."))?;

    let missing: Vec<_> = expected.keys().filter(|item| !current.contains_key(*item)).collect();
    let added: Vec<_> = current.keys().filter(|item| !expected.contains_key(*item)).collect();
    let has_new_member = added.iter().any(|item| is_new_member(item, current[*item].as_deref(), &expected));
    if missing.is_empty() && !has_new_member {
        println!("The last release's {} public items are all there.", expected.len());
        return Ok(());
    }
    missing.iter().for_each(|item| println!("- {item}"));
    added.iter().for_each(|item| println!("+ {item}"));
    let cause = if missing.is_empty() { "an exhaustive type has grown" } else { "items have gone or changed" };
    bail!("{cause} since {}. If that breaks no program, say why in {COMPATIBLE_CHANGES}", last_release::COMMIT)
}

fn apply_compatible_changes(items: &mut Items) -> Result<()> {
    let changes = fs::read_to_string(workspace::path(COMPATIBLE_CHANGES)).context(COMPATIBLE_CHANGES)?;
    for line in changes.lines() {
        if let Some(item) = line.strip_prefix("- ") {
            ensure!(items.remove(item).is_some(), "{COMPATIBLE_CHANGES} names what the release did not have: {item}");
        } else if let Some(item) = line.strip_prefix("+ ") {
            items.insert(item.into(), None);
        }
    }
    Ok(())
}

/// Whether a `match` on a released enum now lacks an arm, or a literal of a released struct lacks a field.
fn is_new_member(item: &str, parent: Option<&str>, released: &Items) -> bool {
    // Only fields and variants have no keyword before their path.
    let is_member = item.starts_with("pub regatta_");
    is_member && parent.is_some_and(|parent| released.contains_key(parent) && !parent.contains("#[non_exhaustive]"))
}

fn public_items(mut cargo: Command, tree: &Path) -> Result<Items> {
    let output = workspace::path("target/doc");
    // So that nothing of the other tree is read.
    if output.exists() {
        fs::remove_dir_all(&output).context("cannot clear target/doc")?;
    }
    cargo.args(["doc", "--quiet", "--locked", "--no-deps", "--lib", "--target-dir=target", "--manifest-path"]);
    cargo.arg(tree.join("Cargo.toml")).env("RUSTDOC", workspace::path("xtask/rustdoc-json"));
    cargo.args(PUBLIC_CRATES.iter().chain([&MODEL]).map(|name| format!("--package={name}")));
    // These have no library. They bring the features of `cargo check --workspace`, whose build is then reused.
    cargo.args(["--package=regatta", "--package=regatta-lab"]);
    command::run(&mut cargo)?;

    let read = |package: &str| items_of(&package.replace('-', "_"), &output);
    let mut items = Items::new();
    for name in PUBLIC_CRATES {
        items.extend(read(name)?);
    }
    let exported: Vec<_> =
        items.keys().filter_map(|item| item.strip_prefix("pub use regatta_api::")).map(String::from).collect();
    let mut of_model = read(MODEL)?;
    of_model.retain(|item, _| exported.iter().any(|name| item.contains(&format!("regatta_model::{name}"))));
    items.extend(of_model);
    Ok(items)
}

fn items_of(library: &str, output: &Path) -> Result<Items> {
    let json = output.join(format!("{library}.json"));
    let api = public_api::Builder::from_rustdoc_json(&json).omit_blanket_impls(true).build().with_context(|| {
        format!("cannot read {}; the check needs the `rust-version` of Cargo.toml, and no later one", json.display())
    })?;
    let by_id: HashMap<_, _> = api.items().map(|item| (item.id(), item)).collect();
    let mut items = Items::new();
    for item in api.items() {
        let parent = item.parent_id().and_then(|id| by_id.get(&id));
        items.insert(declaration::of(item, library), parent.map(|parent| declaration::of(parent, library)));
    }
    // No program can rely on a missing trait, or name an unstable one.
    items.retain(|item, _| ![" !core::", "::Freeze for", "::UnsafeUnpin for"].iter().any(|part| item.contains(part)));
    Ok(items)
}
