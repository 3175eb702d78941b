//! When an Event happened.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;

/// Oldest first. Most times are in whole seconds, so within one the order of the writes tells more.
pub(crate) fn sort_by_time(events: &mut [Event]) {
    events.sort_by_key(|event| (last_seen(event).map(Timestamp::as_second), regatta_runtime::version_of(event)));
}

/// Kubernetes' scheduler writes the fields of the newer Events API, and the kubelet those of the older.
pub(crate) fn last_seen(event: &Event) -> Option<Timestamp> {
    let of_series = event.series.as_ref().and_then(|series| Some(series.last_observed_time.as_ref()?.0));
    let once = event.last_timestamp.as_ref().map(|time| time.0).or(event.event_time.as_ref().map(|time| time.0));
    of_series.or(once).or(event.creation_timestamp().map(|time| time.0))
}
