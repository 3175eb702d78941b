//! The objects as the page wants them. `web/types.d.ts` describes the same shapes, with times in seconds since 1970.

pub(super) mod builds;
pub(super) mod capacity;
pub(super) mod events;
pub(super) mod fleets;
pub(super) mod servers;
