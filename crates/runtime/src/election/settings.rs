use std::time::Duration;

use crate::Key;

/// The settings of an election. Give them to [`Manager::with_election`](crate::Manager::with_election).
///
/// The process needs `create` on Leases, and `get`, `list`, `watch` and `update` on this one.
#[derive(Clone, Debug)]
pub struct Election {
    pub(crate) lease: Key,
    pub(super) identity: String,
    pub(super) contact: String,
    pub(super) lease_duration: Duration,
}

impl Election {
    /// An election on the Lease `name`, which is made if need be.
    ///
    /// No two running processes may share an `identity`. A Pod's name is a good one: a container
    /// that restarts then takes its own lease back at once.
    pub fn new(namespace: &str, name: &str, identity: impl Into<String>) -> Self {
        let lease_duration = Duration::from_secs(15);
        Self { lease: Key::new(namespace, name), identity: identity.into(), contact: String::new(), lease_duration }
    }

    /// What the others learn of this process while it leads, such as its address.
    pub fn contact(mut self, contact: impl Into<String>) -> Self {
        self.contact = contact.into();
        self
    }

    /// How long the others wait for a silent leader, in whole seconds. The default is 15.
    ///
    /// The leader renews seven times in that span, and gives up after two thirds of it.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.lease_duration = Duration::from_secs(duration.as_secs().clamp(1, u16::MAX.into()));
        self
    }

    pub(super) fn renew_deadline(&self) -> Duration {
        self.lease_duration * 2 / 3
    }
}
