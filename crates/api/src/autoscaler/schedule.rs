use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{
    PolicySettings, PolicyType,
    cron::{Cron, parse_duration},
};
use crate::{FieldError, field::Errors};

/// A period is active this long before its start, as in Agones.
const LEAD: SignedDuration = SignedDuration::from_secs(90);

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
    /// Whether the policy applies at `now`. An error's field is relative to the schedule.
    pub fn is_active(&self, now: Timestamp) -> Result<bool, FieldError> {
        let mut errors = Errors::default();
        let (start, end) = self.between.clone().unwrap_or_default().parse("between", &mut errors);
        let period = self.active_period.clone().unwrap_or_default().parse("activePeriod", &mut errors);
        errors.into_result()?;

        let is_between = start.is_none_or(|start| start <= now) && end.is_none_or(|end| now <= end);
        Ok(is_between && period.is_none_or(|period| period.covers(now)))
    }

    pub(super) fn check(&self, path: &str, now: Timestamp, errors: &mut Errors) {
        if let Some(between) = &self.between {
            between.check(&format!("{path}.between"), now, errors);
        }
        if let Some(period) = &self.active_period {
            period.parse(&format!("{path}.activePeriod"), errors);
        }
        self.policy.settings.check(self.policy.kind, &format!("{path}.policy"), errors);
    }
}

impl Between {
    fn parse(&self, path: &str, errors: &mut Errors) -> (Option<Timestamp>, Option<Timestamp>) {
        let mut time = |name, text: &Option<String>| {
            let parsed = given(text)?.parse::<Timestamp>();
            let detail = "must be an RFC 3339 time, such as 2030-01-31T18:00:00Z";
            parsed.map_err(|_| errors.invalid(format!("{path}.{name}"), text, detail)).ok()
        };
        (time("start", &self.start), time("end", &self.end))
    }

    fn check(&self, path: &str, now: Timestamp, errors: &mut Errors) {
        let (start, Some(end)) = self.parse(path, errors) else { return };
        if end < now {
            errors.invalid(format!("{path}.end"), &self.end, "end time must be after the current time");
        }
        if start.is_some_and(|start| end < start) {
            errors.invalid(path, self, "start time must be before end time");
        }
    }
}

struct Period {
    zone: TimeZone,
    start: Cron,
    length: SignedDuration,
}

impl ActivePeriod {
    /// `None` also for a period that restricts nothing, because it has no start or no end.
    fn parse(&self, path: &str, errors: &mut Errors) -> Option<Period> {
        let zone = given(&self.timezone).map_or(Ok(TimeZone::UTC), TimeZone::get);
        if zone.is_err() {
            let detail = "must be an IANA time zone, such as Europe/Paris";
            errors.invalid(format!("{path}.timezone"), &self.timezone, detail);
        }
        let start = given(&self.start_cron).map(Cron::parse);
        if let Some(Err(detail)) = &start {
            errors.invalid(format!("{path}.startCron"), &self.start_cron, detail);
        }
        let length = given(&self.duration).map(parse_duration);
        if length == Some(None) {
            errors.invalid(format!("{path}.duration"), &self.duration, "must be a duration, such as 2h45m");
        }
        Some(Period { zone: zone.ok()?, start: start?.ok()?, length: length?? })
    }
}

impl Period {
    fn covers(self, now: Timestamp) -> bool {
        // Far enough back to hold any start, and still within the years that cron knows.
        let earliest = now.checked_sub(self.length).unwrap_or(Timestamp::UNIX_EPOCH).max(Timestamp::UNIX_EPOCH);
        let elapsed = self.start.first_after(earliest.to_zoned(self.zone)).map(|start| now.duration_since(start));
        elapsed.is_some_and(|elapsed| -LEAD < elapsed && elapsed < self.length)
    }
}

/// Go clients write an unset string as an empty one.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn schedule(mut fields: Value) -> Schedule {
        fields["policy"] = json!({"type": "Buffer"});
        serde_json::from_value(fields).unwrap()
    }

    /// The spans in which the period is active, found minute by minute over two days, in UTC.
    fn spans(zone: &str, cron: &str, duration: &str, from_day: &str) -> Vec<String> {
        let schedule = schedule(json!({"activePeriod": {"timezone": zone, "startCron": cron, "duration": duration}}));
        let start: Timestamp = format!("{from_day}T00:00:00Z").parse().unwrap();
        let minutes: Vec<_> = (0..2 * 24 * 60).map(|minute| start + SignedDuration::from_mins(minute)).collect();
        let is_active = |time: &Timestamp| schedule.is_active(*time).unwrap();
        let runs = minutes.chunk_by(|a, b| is_active(a) == is_active(b)).filter(|run| is_active(&run[0]));
        runs.map(|run| format!("{}-{}", run[0].strftime("%d %H:%M"), run[run.len() - 1].strftime("%H:%M"))).collect()
    }

    #[test]
    fn a_period_keeps_its_local_time_across_a_daylight_saving_change() {
        assert_eq!(spans("Europe/Paris", "0 18 * * *", "2h", "2030-03-30"), ["30 16:59-18:59", "31 15:59-17:59"]);
        assert_eq!(spans("Europe/Paris", "0 18 * * *", "2h", "2030-10-26"), ["26 15:59-17:59", "27 16:59-18:59"]);
    }

    #[test]
    fn a_start_that_the_clocks_skip_comes_right_after_the_change() {
        assert_eq!(spans("Europe/Paris", "30 2 * * *", "20m", "2030-03-30"), ["30 01:29-01:49", "31 00:59-01:19"]);
    }

    #[test]
    fn a_start_that_the_clocks_repeat_comes_once() {
        assert_eq!(spans("Europe/Paris", "30 2 * * *", "20m", "2030-10-26"), ["26 00:29-00:49", "27 00:29-00:49"]);
    }

    #[test]
    fn a_period_that_spans_a_change_lasts_its_duration() {
        assert_eq!(spans("America/New_York", "0 1 * * SUN", "3h", "2030-03-09"), ["10 05:59-08:59"]);
    }

    #[test]
    fn descriptors_work_and_a_date_that_never_comes_is_never_active() {
        assert_eq!(spans("Asia/Tokyo", "@midnight", "1h", "2030-01-01"), ["01 14:59-15:59", "02 14:59-15:59"]);
        let never = schedule(json!({"activePeriod": {"startCron": "0 0 30 2 *", "duration": "1h"}}));
        assert_eq!(never.is_active("2030-03-02T00:10:00Z".parse().unwrap()), Ok(false));
    }

    #[test]
    fn between_is_inclusive_and_a_period_without_an_end_restricts_nothing() {
        let between = json!({"start": "2030-01-01T10:00:00Z", "end": "2030-01-01T12:00:00+01:00"});
        let schedule = schedule(json!({"between": between, "activePeriod": {"startCron": "0 0 1 6 *"}}));
        let is_active = |time| schedule.is_active(format!("2030-01-01T{time}Z").parse().unwrap()).unwrap();
        assert_eq!(["09:59:59", "10:00:00", "11:00:00", "11:00:01"].map(is_active), [false, true, true, false]);
    }

    #[test]
    fn a_duration_that_overflows_is_refused_by_name() {
        let endless = schedule(json!({"activePeriod": {"startCron": "@daily", "duration": "99999999999999999999h"}}));
        assert_eq!(endless.is_active(Timestamp::UNIX_EPOCH).unwrap_err().field(), "activePeriod.duration");
    }
}
