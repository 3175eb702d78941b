//! What only `regatta up` does: one machine, plain processes, one data folder.

mod allocator;
mod allocator_tls;
mod backups;
mod bench;
mod churn;
mod command;
mod containers;
mod crash_flood;
mod damage;
mod definitions;
mod demand;
mod ended;
mod full_disk;
mod host_name;
mod images;
mod limits;
mod metrics;
mod multicluster;
mod ping;
mod players;
mod pods;
mod processes;
mod programs;
mod replay;
mod resources;
mod restarts;
mod room;
mod run_goal;
mod saves;
mod sdk;
mod sdk_counters_and_lists;
mod sdk_outages;
mod sdk_writes;
mod security;
mod stand_in;
mod status;
mod stopping;
mod terminal;
mod tokens;
mod upgrades;
mod writes;

use serde_json::{Value, json};

use crate::world::merged;

/// The spec of a server whose game is a shell script, with `container` merged into its container.
pub(crate) fn script(text: &str, container: Value) -> Value {
    let game = merged(json!({"name": "game", "image": "local", "command": ["sh", "-c", text]}), container);
    json!({
        "ports": [{"name": "default", "containerPort": 7654}],
        "health": {"disabled": true},
        "template": {"spec": {"containers": [game]}},
    })
}
