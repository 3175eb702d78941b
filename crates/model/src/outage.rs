//! The times on which SDK servers and the allocator agree, so that an outage of the API gives no seat twice.
//!
//! An SDK server answers without the API only after [`SDK_TIMEOUT`], and retries more than once a second. So the
//! allocator notices every outage in which one did, and pauses until its writes have landed.

use std::time::Duration;

/// How long a game's call waits for an API that is silent.
pub const SDK_TIMEOUT: Duration = Duration::from_secs(3);
/// The allocator takes a silence of this length for an outage.
pub const OUTAGE_THRESHOLD: Duration = Duration::from_secs(2);
/// How long the allocator waits after an outage. An API server that is starting may ask SDK servers to wait 5 s.
pub const RECOVERY_DELAY: Duration = Duration::from_secs(6);
