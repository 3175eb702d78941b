//! `cargo xtask generate`: writes the CRDs of the chart and of `regatta-api`, which are derived from the code and committed.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result};
use xtask::workspace;

const DEFINITIONS: &str = "charts/regatta/definitions";
const EMBEDDED: &str = "crates/api/src/crds.json";

fn main() -> Result<()> {
    let directory = workspace::path(DEFINITIONS);
    // The chart installs every file in there, so a kind that was dropped must leave none behind.
    if directory.exists() {
        fs::remove_dir_all(&directory).with_context(|| format!("cannot clear {DEFINITIONS}"))?;
    }
    for (name, json) in definitions()? {
        workspace::write(&directory.join(&name), json.as_bytes())?;
        println!("{DEFINITIONS}/{name}");
    }
    let lines: Vec<_> = regatta_api::derive_crds().iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
    workspace::write(&workspace::path(EMBEDDED), format!("[\n{}\n]\n", lines.join(",\n")).as_bytes())?;
    println!("{EMBEDDED}");
    Ok(())
}

/// The text of each CRD, by file name.
fn definitions() -> Result<BTreeMap<String, String>> {
    regatta_api::derive_crds()
        .iter()
        .map(|crd| Ok((format!("{}.json", crd.spec.names.plural), serde_json::to_string_pretty(crd)? + "\n")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_definitions_are_current() {
        let committed: BTreeMap<_, _> = fs::read_dir(workspace::path(DEFINITIONS))
            .into_iter()
            .flatten()
            .map(Result::unwrap)
            .map(|file| (file.file_name().into_string().unwrap(), fs::read_to_string(file.path()).unwrap()))
            .collect();
        assert!(committed == definitions().unwrap(), "{DEFINITIONS} is stale; run `cargo xtask generate`");
    }

    #[test]
    fn the_embedded_definitions_are_current() {
        assert!(regatta_api::crds() == regatta_api::derive_crds(), "{EMBEDDED} is stale; run `cargo xtask generate`");
    }
}
