//! One allocation beside one bare write, as `plain_client.py` sees them. It needs `python3`.

use std::{io::Seek, process::Command, time::Duration};

use anyhow::{Context, Result};
use kube::{Api, ResourceExt, api::ListParams, config::Kubeconfig};
use regatta_api::{GameServer, keys};
use regatta_bench::Timing;
use serde_json::{Value, json};
use xtask::{command, workspace};

/// It takes every server of the Fleet. The kubeconfig must have one cluster and one user.
pub(crate) async fn run(client: &kube::Client, fleet: &str) -> Result<Value> {
    let selection = ListParams::default().labels(&format!("{}={fleet}", keys::FLEET));
    let servers = Api::<GameServer>::namespaced(client.clone(), "default").list_metadata(&selection).await?;
    let servers: Vec<_> = servers.iter().map(ResourceExt::name_any).collect();
    let kubeconfig = json!(Kubeconfig::read()?);
    let (cluster, user) = (&kubeconfig["clusters"][0]["cluster"], &kubeconfig["users"][0]["user"]);
    let mut task = tempfile::tempfile()?;
    serde_json::to_writer(&task, &json!({"cluster": cluster, "user": user, "fleet": fleet, "servers": servers}))?;
    task.rewind()?;

    let output = command::read(Command::new("python3").arg(workspace::path("lab/plain_client.py")).stdin(task))?;
    let seconds: Value = serde_json::from_str(&output)?;
    let timing = |phase: &str| {
        let seconds = seconds[phase].as_array().with_context(|| format!("the client did not time {phase}"))?;
        let times: Vec<_> = seconds.iter().filter_map(Value::as_f64).map(Duration::from_secs_f64).collect();
        let span = times.iter().sum();
        anyhow::Ok(Timing::of(times, span))
    };
    let (write, allocation) = (timing("bare_write")?, timing("allocation")?);
    Ok(json!({"bare_write": write, "allocation": allocation, "bare_writes": allocation.p50_ms / write.p50_ms}))
}
