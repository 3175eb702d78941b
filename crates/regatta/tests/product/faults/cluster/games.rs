//! The games that really run on the nodes, found in `/proc` and reached with no help from the API or the network.

use std::{collections::BTreeMap, path::Path};

use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{GameServer, keys};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use crate::{
    faults::{process::Process, tunnel::Tunnel},
    world::World,
};

const NAMESPACE: &str = "TEST_NAMESPACE";
const NODE: &str = "TEST_NODE";

pub(super) struct Games {
    world: World,
    /// To the SDK servers, by server.
    tunnels: Mutex<BTreeMap<String, Tunnel>>,
}

impl Games {
    pub(super) fn of(world: World) -> Self {
        Self { world, tunnels: Mutex::default() }
    }

    /// Its game's environment says where it runs. A busy test machine must not pass for a game that hangs.
    pub(super) fn server_spec(&self) -> Value {
        let mut spec = self.world.demo_spec(json!({"health": {"failureThreshold": 12}}));
        spec["template"]["spec"]["containers"][0]["env"] = json!([
            {"name": NAMESPACE, "value": self.world.namespace},
            {"name": NODE, "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
        ]);
        spec
    }

    /// By server.
    pub(super) fn running(&self) -> BTreeMap<String, Process> {
        let processes = Process::all(Path::new("/proc")).into_iter();
        let ours = processes.filter(|process| process.variable(NAMESPACE) == Some(&self.world.namespace));
        ours.filter_map(|process| Some((process.server()?.to_owned(), process))).collect()
    }

    pub(super) fn running_on(&self, node: &str) -> BTreeMap<String, Process> {
        self.running().into_iter().filter(|(_, game)| game.variable(NODE) == Some(node)).collect()
    }

    pub(super) fn sdk_ports(&self) -> BTreeMap<String, u16> {
        let port_of = |(server, game): (String, Process)| {
            let port = game.variable(keys::HTTP_PORT_VARIABLE)?.parse().ok()?;
            Some((server.clone(), self.tunnels.lock().entry(server).or_insert_with(|| Tunnel::to(game, port)).port))
        };
        self.running().into_iter().filter_map(port_of).collect()
    }

    /// Waits until each SDK server on that node has stored a new label, and so all that it had queued.
    pub(super) async fn catch_up(&self, node: &str) {
        let stamp = fastrand::u32(..).to_string();
        until("the node's SDK servers have caught up", async || {
            let games = self.running_on(node);
            let mut behind = self.world.list::<GameServer>().await;
            behind.retain(|server| {
                let plays =
                    games.contains_key(&server.name_any()) && !server.is_leaving() && !server.state().is_final();
                plays && server.labels().get("agones.dev/sdk-back") != Some(&stamp)
            });
            behind.iter().for_each(|server| games[&server.name_any()].tell(&format!("LABEL back {stamp}")));
            behind.is_empty()
        })
        .await;
    }
}
