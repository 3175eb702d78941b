//! An autoscaler's sheet.

use jiff::Timestamp;
use regatta_api::FleetAutoscaler;
use serde_json::json;

use super::parts;
use crate::{formats, output::counted, platform::Platform, redact, sheet::Sheet, summary, table::cell};

pub(super) fn sheet(autoscaler: &FleetAutoscaler, platform: Platform, now: Timestamp) -> anyhow::Result<Sheet> {
    let FleetAutoscaler { metadata, spec, status } = autoscaler;
    let mut sheet = parts::begin("Autoscaler", metadata, &summary::of_autoscaler(autoscaler), platform);
    sheet.field("Fleet", &spec.fleet_name);
    if let Some(status) = status.as_ref().filter(|status| status.able_to_scale) {
        sheet.field(
            "Servers",
            format!("{} wanted, and the Fleet had {}", status.desired_replicas, status.current_replicas),
        );
        sheet.field("Policy in force", &status.last_applied_policy);
    }
    let interval = spec.sync.as_ref().and_then(|sync| sync.fixed_interval);
    sheet.list("Interval", interval.map(|interval| counted(interval.seconds, "second")));
    sheet.field("Last scaled", parts::moment(status.as_ref().and_then(|it| Some(it.last_scale_time.as_ref()?.0)), now));
    sheet.field("Created", parts::moment(parts::created(metadata), now));
    parts::add_labels(&mut sheet, metadata);

    let mut policy = json!(spec.policy);
    redact::hide_values(&mut policy, &mut |_, _, shown| shown);
    sheet.section("Policy", &Vec::from_iter(formats::yaml(&policy)?.lines().map(|line| vec![cell(line)])));
    parts::add_conditions(&mut sheet, status.as_ref().map_or(&[], |status| &status.conditions), platform, now);
    Ok(sheet)
}
