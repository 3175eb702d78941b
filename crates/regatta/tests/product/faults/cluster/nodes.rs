//! The faults of nodes.

use fastrand::Rng;
use kube::ResourceExt;
use regatta_api::GameServer;

use super::Kubernetes;
use crate::{
    cluster::{Machine, run},
    faults::{check::Audit, history::Entry, race::Span},
};

impl Kubernetes {
    /// Strikes the machine of a match, or else any, but for the one that is spared.
    pub(super) fn pick_node(&self, spared: Option<usize>, dice: &mut Rng) -> &Machine {
        let matches = Audit::of(&self.history.entries()).matches();
        let has_match = |index: &usize| {
            self.games.running_on(&self.machines[*index].name).keys().any(|server| matches.contains(server))
        };
        let all = Vec::from_iter((0..self.machines.len()).filter(|index| Some(*index) != spared));
        let with_matches = Vec::from_iter(all.iter().copied().filter(has_match));
        self.strike(dice.choice(with_matches).or(dice.choice(all)).unwrap())
    }

    pub(super) fn strike(&self, index: usize) -> &Machine {
        self.victim.set((index, self.history.elapsed()));
        let node = &self.victim().name;
        let servers = Vec::from_iter(self.games.running_on(node).into_keys());
        self.history.record(Entry::Note(format!("It strikes {node}, which runs {servers:?}")));
        self.victim()
    }

    pub(super) fn victim(&self) -> &Machine {
        &self.machines[self.victim.get().0]
    }

    pub(super) async fn power_off(&self, machine: &Machine) {
        // First, so that a game which starts too late to be listed never turns Ready.
        machine.cut_off().await;
        for server in self.games.running_on(&machine.name).into_keys() {
            self.history.record(Entry::Lost(server));
        }
        self.allow_restarts_on_victim(false);
        machine.power_off().await;
    }

    pub(super) async fn power_on(&self) {
        self.victim().power_on().await;
        self.allow_restarts_on_victim(true);
    }

    /// Deletes the Node, as a cloud does, and its Pods, as Kubernetes does a minute later.
    pub(super) async fn replace_node(&self) {
        let node = &self.victim().name;
        run("kubectl", &["delete", "node", node]).await;
        let on_it = format!("--field-selector=spec.nodeName={node}");
        run("kubectl", &["delete", "pods", "--all-namespaces", &on_it, "--force", "--wait=false"]).await;
        self.power_on().await;
    }

    pub(super) async fn reconnect(&self) {
        let machine = self.victim();
        // The API still has the servers of games that have exited meanwhile.
        let mut servers = self.world.list::<GameServer>().await;
        servers.retain(|server| server.node_name() == Some(&machine.name));
        let servers = servers.iter().map(ResourceExt::name_any).collect();
        machine.reconnect().await;
        self.games.catch_up(&machine.name).await;
        let span = Span { began: self.victim.get().1, ended: self.history.elapsed() };
        self.history.record(Entry::WasCutOff { servers, span });
    }

    pub(super) async fn start_drain(&self, machine: &Machine) {
        let drain = machine.drain().await;
        self.drain.replace(Some(drain));
    }

    pub(super) async fn call_off_drain(&self) {
        let mut drain = self.drain.take().unwrap();
        // It may have finished.
        _ = drain.kill().await;
        self.victim().uncordon().await;
    }

    fn allow_restarts_on_victim(&self, are_allowed: bool) {
        if let Some(replica) = self.replicas.get(self.victim.get().0) {
            replica.allow_restarts(are_allowed);
        }
    }
}
