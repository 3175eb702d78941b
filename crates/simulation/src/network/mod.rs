//! The way between each client and the API server. All faults strike here.

mod connection;
mod leases;
mod request;
mod watch;

use std::sync::Arc;

use self::connection::Connection;
pub(crate) use self::{
    connection::{Instance, Network, Signal},
    leases::PrivateLeases,
};

impl Network {
    /// A client for one instance of a process, or for a workload, which meets no faults.
    pub(crate) fn connect(self: &Arc<Self>, actor: Arc<str>, instance: Option<Instance>) -> kube::Client {
        let connection = Arc::new(Connection { network: self.clone(), actor, instance });
        kube::Client::new(tower::service_fn(move |request| request::send(connection.clone(), request)), "default")
    }
}
