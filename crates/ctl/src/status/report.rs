//! What `regatta status` has found, for people and for scripts.

use indicatif::HumanBytes;
use serde::Serialize;

use super::holdings::Holdings;
use crate::{output::Tone, sheet::Sheet, table::Cell};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub(super) enum State {
    Running,
    /// It is there, but cannot serve.
    Failing,
    Stopped,
    #[default]
    NotInstalled,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    pub(super) state: State,
    /// Why it does not serve, and what to do.
    pub(super) problem: Option<String>,
    /// What answers, and at which address.
    pub(super) target: Option<String>,
    /// Regatta's on one machine, and the image of its replicas on a cluster.
    pub(super) version: Option<String>,
    pub(super) process: Option<i32>,
    pub(super) data_dir: Option<String>,
    pub(super) database: Option<String>,
    pub(super) database_bytes: Option<u64>,
    /// Only while it is stopped.
    pub(super) running_games: Option<usize>,
    pub(super) cluster: Option<Cluster>,
    pub(super) holds: Option<Holdings>,
}

/// All but the version takes rights that most users lack.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Cluster {
    pub(super) kubernetes: String,
    pub(super) namespace: Option<String>,
    pub(super) replicas: Option<i64>,
    pub(super) ready_replicas: Option<i64>,
    pub(super) leader: Option<String>,
}

impl Report {
    pub(super) fn fail(&mut self, state: State, problem: impl Into<String>) {
        (self.state, self.problem) = (state, Some(problem.into()));
    }

    pub(super) fn render(&self) -> String {
        let mut sheet = Sheet::default();
        let (word, tone) = match self.state {
            State::Running => ("Running", Tone::Good),
            State::Failing => ("Failing", Tone::Bad),
            State::Stopped => ("Stopped", Tone::Busy),
            State::NotInstalled => ("Not installed", Tone::Busy),
        };
        sheet.toned("Regatta", Cell::toned(word, tone));
        sheet.list("Target", &self.target);
        sheet.list("Version", &self.version);
        sheet.list("Process", self.process);
        sheet.list("Data folder", &self.data_dir);
        let database = self.database.as_ref().zip(self.database_bytes);
        sheet.list("Database", database.map(|(path, bytes)| format!("{path} ({})", HumanBytes(bytes))));
        sheet.list("Games running", self.running_games);
        if let Some(cluster) = &self.cluster {
            sheet.field("Kubernetes", &cluster.kubernetes);
            sheet.list("Installed in", cluster.namespace.as_ref().map(|name| format!("the namespace {name:?}")));
            let replicas = cluster.ready_replicas.zip(cluster.replicas);
            sheet.list("Replicas", replicas.map(|(ready, wanted)| format!("{ready} of {wanted} ready")));
            sheet.list("Leader", &cluster.leader);
            sheet.list("Data", (self.state != State::NotInstalled).then_some("in the cluster's own store"));
        }
        let is_stale = self.state == State::Stopped && self.holds.is_some();
        sheet.list("Counts", is_stale.then_some("as last stored"));
        self.holds.iter().for_each(|holdings| holdings.add_to(&mut sheet));
        sheet.render()
    }
}
