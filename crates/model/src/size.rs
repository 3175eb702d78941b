//! How much users may write to a server, so that the API always has room for Regatta's own writes to it.

use regatta_conventions::names::MAX_ANNOTATIONS_SIZE;

/// For labels, annotations, counters, lists and players together. etcd stores 1.5 MiB.
pub const MAX_DATA: usize = 1 << 20;
/// The rest of what Kubernetes allows is for Regatta's own annotations, of which request ids take up to 37 kB.
pub const MAX_ANNOTATIONS: usize = MAX_ANNOTATIONS_SIZE - (40 << 10);
