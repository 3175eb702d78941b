use std::{fmt::Display, sync::Arc, time::Duration};

use fastrand::Rng;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use crate::{
    BoxError, State,
    history::Action,
    network::Network,
    process::{self, Role, program},
    schedule::rng_for,
};

const WAIT_TIMEOUT: Duration = Duration::from_hours(1);

/// A workload's handle on its run. Clones share the run.
#[derive(Clone)]
pub struct Context {
    network: Arc<Network>,
    name: Arc<str>,
    client: kube::Client,
}

/// A process that a workload has started. Dropping this kills it.
#[must_use = "dropping it kills the process"]
pub struct Process {
    _kill_on_drop: DropGuard,
}

impl Context {
    pub(crate) fn new(network: Arc<Network>, name: &str) -> Self {
        let name = Arc::<str>::from(name);
        Self { client: network.connect(name.clone(), None), network, name }
    }

    /// The same run, for another part of the workload. The story tells that part's writes and notes under this name.
    pub fn named(&self, name: &str) -> Self {
        Self::new(self.network.clone(), name)
    }

    /// A client whose requests meet no faults.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// That client, for a kind in the namespace `default`.
    pub fn api<K>(&self) -> kube::Api<K>
    where
        K: kube::Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    {
        kube::Api::default_namespaced(self.client())
    }

    /// Reads what the API server holds now, with no request.
    pub fn state<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        self.network.history.state.read(read)
    }

    /// Waits until what the API server holds passes `test`.
    ///
    /// # Errors
    ///
    /// After an hour, which outlasts all faults and back-offs.
    pub async fn until(&self, what: &str, test: impl Fn(&State) -> bool) -> Result<(), BoxError> {
        let passed = self.network.history.state.until(test);
        timeout(WAIT_TIMEOUT, passed).await.map_err(|_| format!("gave up waiting until {what}").into())
    }

    /// A generator that follows from the seed and this context's name. Its numbers stay the same while a run is shrunk.
    pub fn rng(&self) -> Rng {
        rng_for(self.network.seed, &self.name)
    }

    /// Adds a line to the story, such as a call to a service outside Kubernetes.
    pub fn note(&self, text: impl Display) {
        self.network.history.add(&self.name, Action::Note(text.to_string()));
    }

    /// Starts a program under test in mid-run, as a kubelet starts a Pod. It meets every fault but a second leader.
    pub fn spawn<Run, E>(&self, name: &str, run: impl Fn(kube::Client) -> Run + Send + Sync + 'static) -> Process
    where
        Run: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        Process { _kill_on_drop: process::start(&self.network, name.into(), program(run), Role::Single).drop_guard() }
    }
}
