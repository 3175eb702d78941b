use jiff::{Timestamp, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{PolicySettings, PolicyType};
use crate::field::Errors;

/// Applies another policy at certain times.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Schedule {
    /// The first and last moment.
    pub between: Option<Between>,
    /// A period that recurs within `between`.
    pub active_period: Option<ActivePeriod>,
    /// The policy to apply.
    pub policy: ScheduledPolicy,
}

/// The policy that a schedule applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ScheduledPolicy {
    /// Which policy: any but Schedule and Chain.
    #[serde(rename = "type")]
    pub kind: PolicyType,
    /// The policy's settings.
    #[serde(flatten)]
    pub settings: PolicySettings,
}

/// An inclusive span of time, open where unset.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Between {
    /// The first moment, in RFC 3339.
    pub start: Option<String>,
    /// The last moment, in RFC 3339.
    pub end: Option<String>,
}

/// A period that recurs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ActivePeriod {
    /// The IANA time zone of `startCron`; UTC unless set.
    pub timezone: Option<String>,
    /// When the period starts: five cron fields, or a descriptor such as `@daily`.
    pub start_cron: Option<String>,
    /// How long it lasts, such as `2h45m`.
    pub duration: Option<String>,
}

impl Schedule {
    pub(super) fn check(&self, path: &str, now: Timestamp, errors: &mut Errors) {
        if let Some(between) = &self.between {
            between.check(&format!("{path}.between"), now, errors);
        }
        if let Some(period) = &self.active_period {
            period.check(&format!("{path}.activePeriod"), errors);
        }
        self.policy.settings.check_present(self.policy.kind, &format!("{path}.policy"), errors);
    }
}

impl Between {
    fn check(&self, path: &str, now: Timestamp, errors: &mut Errors) {
        let mut time = |name, text: &Option<String>| {
            let parsed = given(text)?.parse::<Timestamp>();
            let detail = "must be an RFC 3339 time, such as 2030-01-31T18:00:00Z";
            parsed.map_err(|_| errors.invalid(format!("{path}.{name}"), text, detail)).ok()
        };
        let (start, Some(end)) = (time("start", &self.start), time("end", &self.end)) else { return };
        if end < now {
            errors.invalid(format!("{path}.end"), &self.end, "end time must be after the current time");
        }
        if start.is_some_and(|start| end < start) {
            errors.invalid(path, self, "start time must be before end time");
        }
    }
}

impl ActivePeriod {
    fn check(&self, path: &str, errors: &mut Errors) {
        if let Some(zone) = given(&self.timezone).filter(|zone| TimeZone::get(zone).is_err()) {
            errors.invalid(format!("{path}.timezone"), zone, "must be an IANA time zone, such as Europe/Paris");
        }
        if let Some(Err(detail)) = given(&self.start_cron).map(check_cron) {
            errors.invalid(format!("{path}.startCron"), &self.start_cron, detail);
        }
        if let Some(duration) = given(&self.duration).filter(|text| !is_duration(text)) {
            errors.invalid(format!("{path}.duration"), duration, "must be a duration, such as 2h45m");
        }
    }
}

/// Go clients write an unset string as an empty one.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

fn is_duration(text: &str) -> bool {
    text.parse::<kube::core::Duration>().is_ok()
}

fn check_cron(cron: &str) -> Result<(), String> {
    const DESCRIPTORS: [&str; 7] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@midnight", "@hourly"];
    if cron.contains("TZ") {
        Err("must name no time zone; use `timezone`".into())
    } else if DESCRIPTORS.contains(&cron) || cron.strip_prefix("@every ").is_some_and(is_duration) {
        Ok(())
    } else if cron.split_whitespace().count() != 5 {
        Err("must have five fields, or be a descriptor such as @daily".into())
    } else {
        // Agones reads `5/15` as "from 5, every 15".
        let parser = croner::parser::CronParser::builder().sloppy_ranges(true).build();
        parser.parse(cron).map(drop).map_err(|error| error.to_string())
    }
}
