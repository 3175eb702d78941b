//! `regatta backup` and `regatta restore`.

use anyhow::ensure;
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use regatta_api::GameServer;
use regatta_ctl::local;
use serde_json::Value;

use super::data_dir::{self, DataDir};
use crate::{cli, say};

pub(crate) fn take(cli::Backup { file, data_dir }: cli::Backup) -> anyhow::Result<()> {
    ensure!(!file.exists(), "{} already exists, and a backup replaces nothing", file.display());
    let is_named = data_dir.is_some();
    let folder = data_dir::locate(data_dir)?;
    if !is_named && !local::is_locked(&folder) {
        let in_use = local::other_data_dirs().into_iter().filter(|other| local::is_locked(other));
        data_dir::ensure_none_elsewhere(&folder, in_use)?;
    }
    let objects = data_dir::storage_in(&folder).back_up(&file)?;
    say(&format!("Backed up {objects} objects from {} to {}.", folder.display(), file.display()));
    Ok(())
}

pub(crate) async fn restore(cli::Backup { file, data_dir }: cli::Backup) -> anyhow::Result<()> {
    let data = DataDir::open(data_dir)?;
    ensure!(
        data.running_pods().await?.is_empty(),
        "games still run in {}, and a start from the backup would end them. Restore to another --data-dir, or first \
         stop them with `regatta down`",
        data.path().display()
    );

    let mut restored = 0;
    let mut unowned = Vec::new();
    data.storage().restore(&file, |object| {
        // A server may have been allocated since. And a Pod that the agent finds no trace of has its processes
        // killed, which may be those of a match in the folder that was backed up.
        let keep = !is::<GameServer>(object) && !is::<Pod>(object);
        restored += usize::from(keep);
        if !keep && object["metadata"]["ownerReferences"][0].is_null() {
            unowned.push(describe(object));
        }
        keep
    })?;

    say(&format!("Restored {restored} objects to {}. Fleets start new servers.", data.path().display()));
    if !unowned.is_empty() {
        say(&format!("These had no owner to make them again, so apply them anew:\n  {}", unowned.join("\n  ")));
    }
    Ok(())
}

fn is<K: Resource<DynamicType = ()>>(object: &Value) -> bool {
    object["apiVersion"] == *K::api_version(&()) && object["kind"] == *K::kind(&())
}

fn describe(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    format!("{} {}/{}", text("/kind"), text("/metadata/namespace"), text("/metadata/name"))
}
