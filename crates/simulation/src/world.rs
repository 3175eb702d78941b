use std::sync::Arc;

use futures::{FutureExt, future::LocalBoxFuture};
use regatta_apiserver::{ApiServer, Builder, simulated::resource_of};
use regatta_runtime::{Manager, Object};

use crate::{
    BoxError, Context, State,
    history::Invariant,
    process::{Program, program},
    state::Stored,
};

/// What one run consists of: its API server, processes, workloads and checks.
pub struct World {
    pub(crate) api: Builder,
    pub(crate) processes: Vec<(Arc<str>, Program)>,
    pub(crate) workloads: Vec<Workload>,
    pub(crate) invariants: Vec<(String, Invariant)>,
    pub(crate) goals: Vec<(String, Goal)>,
}

type Workload = Box<dyn FnOnce(Context) -> LocalBoxFuture<'static, Result<(), BoxError>>>;
pub(crate) type Goal = Box<dyn Fn(&State) -> bool>;

impl World {
    pub(crate) fn new() -> Self {
        Self {
            api: ApiServer::builder(),
            processes: Vec::new(),
            workloads: Vec::new(),
            invariants: Vec::new(),
            goals: Vec::new(),
        }
    }

    /// Gives the API server more built-in kinds, or webhooks. It has no port and no data folder, whatever the builder says.
    pub fn api(&mut self, configure: impl FnOnce(Builder) -> Builder) {
        self.api = configure(std::mem::replace(&mut self.api, ApiServer::builder()));
    }

    /// Adds a program under test. `manager` is called again at each restart, so make within it all that a crash loses.
    pub fn manager(&mut self, name: &str, manager: impl Fn(kube::Client) -> Manager + Send + Sync + 'static) {
        self.process(name, move |client| manager(client).run(std::future::pending()));
    }

    /// Like [`manager`](Self::manager), for any program that uses a client.
    ///
    /// A crash drops its future. Tasks that it has spawned live on, but get no more answers. If it returns an error, it is
    /// started again, as a container is.
    pub fn process<Run, E>(&mut self, name: &str, run: impl Fn(kube::Client) -> Run + Send + Sync + 'static)
    where
        Run: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.processes.push((name.into(), program(run)));
    }

    /// Adds what the users do. Its own requests meet no faults. The faults stop soon after the last workload has ended.
    pub fn workload(&mut self, workload: impl AsyncFnOnce(Context) -> Result<(), BoxError> + 'static) {
        self.workloads.push(Box::new(|context| async move { workload(context).await }.boxed_local()));
    }

    /// Adds what must hold after every write.
    pub fn always(&mut self, name: &str, holds: impl Fn(&State) -> bool + Send + 'static) {
        self.invariants.push((name.into(), Box::new(move |state, _, _| holds(state))));
    }

    /// Adds what must hold for every write of a `K`. It gets the object before and after, if it exists then.
    pub fn each_write<K: Object>(
        &mut self,
        name: &str,
        holds: impl Fn(Option<&K>, Option<&K>) -> bool + Send + 'static,
    ) {
        let resource = resource_of::<K>();
        let invariant: Invariant = Box::new(move |state, written, before| {
            written.resource != resource || {
                let after = state.stored(&resource, &written.namespace, &written.name);
                holds(before.map(Stored::decode).as_deref(), after.map(Stored::decode).as_deref())
            }
        });
        self.invariants.push((name.into(), invariant));
    }

    /// Adds what must hold once the faults have stopped, and the controllers have come to rest.
    pub fn eventually(&mut self, name: &str, holds: impl Fn(&State) -> bool + 'static) {
        self.goals.push((name.into(), Box::new(holds)));
    }
}
