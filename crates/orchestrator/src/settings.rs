use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use k8s_openapi::api::core::v1::ResourceRequirements;
use regatta_api::server::DEFAULT_RANGE;

/// The bounds of every controller's back-off.
pub(crate) const FIRST_RETRY: Duration = Duration::from_millis(5);
/// However long the API has refused writes, Fleets refill soon after it takes them again.
pub(crate) const MAX_RETRY: Duration = Duration::from_secs(10);

/// What an installation decides for all its games.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The host ports for Dynamic and Passthrough ports, by the range's name.
    pub port_ranges: BTreeMap<String, RangeInclusive<u16>>,
    pub sidecar_image: String,
    /// What that image was built for. Games go only to Linux nodes of these, or to any node if there are none.
    pub sidecar_architectures: Vec<String>,
    /// `None` leaves it to the cluster.
    pub sidecar_user: Option<i64>,
    pub always_pull_sidecar: bool,
    pub sidecar_resources: ResourceRequirements,
    /// The account of Pods that name none. The sidecar acts under it.
    pub service_account: String,
    /// How long a server's address may be missing from its Node before the server is Unhealthy.
    pub address_grace: Duration,
    /// How long a server must stay Ready before its build replaces the one before.
    pub min_ready: Duration,
    /// Whether SDK servers may hold writes from an outage that ended before this process started.
    pub may_follow_outage: bool,
    /// Whether a server that ends with nothing wrong leaves a record too. It costs a write, and later a deletion.
    pub records_routine_ends: bool,
    /// Whether the end of a crashed game's log is stored with its record, for nodes that drop a log with its Pod.
    pub keeps_log_tails: bool,
    /// How often new demand is written to its records. A leader that dies loses that much.
    pub demand_write_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            port_ranges: [(DEFAULT_RANGE.into(), 7000..=8000)].into(),
            sidecar_image: concat!("localhost/regatta-sidecar:", env!("CARGO_PKG_VERSION")).into(),
            sidecar_architectures: Vec::new(),
            sidecar_user: Some(1000),
            always_pull_sidecar: false,
            sidecar_resources: ResourceRequirements::default(),
            service_account: "agones-sdk".into(),
            address_grace: Duration::from_secs(60),
            min_ready: Duration::from_secs(10),
            may_follow_outage: false,
            records_routine_ends: false,
            keeps_log_tails: false,
            demand_write_interval: Duration::from_secs(60),
        }
    }
}
