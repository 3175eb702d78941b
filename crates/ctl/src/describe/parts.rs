//! What the sheets of all kinds have in common.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use regatta_api::keys;

use crate::{
    platform::Platform,
    redact::{LAST_APPLIED, redact_named},
    sheet::Sheet,
    summary::StatusSummary,
    table::{Cell, cell, since, with_header},
};

/// Regatta's own bookkeeping, of which some holds players' tickets, and what a sheet shows in another place.
const UNSHOWN: [&str; 16] = [
    LAST_APPLIED,
    keys::CAUSE,
    keys::END_REASON,
    keys::ENDED_FROM,
    keys::EXPIRED_SEATS,
    keys::LAST_ALLOCATED,
    keys::LAST_ALLOCATOR_WRITES,
    keys::LAST_SDK_WRITE,
    keys::PUBLIC_PORTS,
    keys::READY_AT,
    keys::RECEIPTS,
    keys::RECORDED,
    keys::SDK_TURN,
    keys::SDK_VERSION,
    keys::SEAT_HOLDERS,
    keys::TICKETS,
];

/// A sheet that begins with an object's name and how it is doing.
pub(super) fn begin(noun: &str, metadata: &ObjectMeta, status: &StatusSummary, platform: Platform) -> Sheet {
    let mut sheet = Sheet::default();
    sheet.field(noun, metadata.name.as_deref().unwrap_or_default());
    sheet.field("Namespace", metadata.namespace.as_deref().unwrap_or_default());
    sheet.toned("Status", Cell::toned(platform.reword(&sentence(status)), status.tone));
    sheet
}

pub(super) fn sentence(status: &StatusSummary) -> String {
    if status.message.is_empty() { status.word.clone() } else { format!("{}. {}", status.word, status.message) }
}

/// As in `3m ago, at 2030-01-01T00:00:00Z`.
pub(super) fn moment(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map(|time| format!("{} ago, at {time:.0}", since(time, now))).unwrap_or_default()
}

pub(super) fn created(metadata: &ObjectMeta) -> Option<Timestamp> {
    metadata.creation_timestamp.as_ref().map(|time| time.0)
}

pub(super) fn add_labels(sheet: &mut Sheet, metadata: &ObjectMeta) {
    sheet.list("Labels", metadata.labels.iter().flatten().map(|(key, value)| format!("{key}={value}")));
    let shown = metadata.annotations.iter().flatten().filter(|(key, _)| !UNSHOWN.contains(&key.as_str()));
    sheet.list("Annotations", shown.map(|(key, value)| format!("{key}={}", redact_named(key, value))));
}

pub(super) fn add_conditions(sheet: &mut Sheet, conditions: &[Condition], platform: Platform, now: Timestamp) {
    let row = |it: &Condition| {
        let age = since(it.last_transition_time.0, now);
        [&it.type_, &it.status, &it.reason, &age, &platform.reword(&it.message)].map(cell).into()
    };
    sheet.section(
        "Conditions",
        &with_header(&["TYPE", "STATUS", "REASON", "SINCE", "MESSAGE"], conditions.iter().map(row)),
    );
}
