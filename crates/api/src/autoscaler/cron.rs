//! When a schedule's period starts.

use std::cmp::Ordering;

use croner::{
    CivilDate, CivilDateTime, CivilTime, CronDateTime, CronError, Resolution, Weekday,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{SignedDuration, Timestamp, Zoned, civil, tz::AmbiguousOffset};

const DESCRIPTORS: [&str; 6] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@hourly"];

pub(super) enum Cron {
    Fields(Box<croner::Cron>),
    /// `@every`, which counts from whenever it is asked.
    Every(SignedDuration),
}

impl Cron {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let text = if text == "@midnight" { "@daily" } else { text };
        if text.contains("TZ") {
            Err("must name no time zone; use `timezone`".into())
        } else if let Some(gap) = text.strip_prefix("@every ").and_then(parse_duration) {
            Ok(Self::Every(gap))
        } else if text.split_whitespace().count() != 5 && !DESCRIPTORS.contains(&text) {
            Err("must have five fields, or be a descriptor such as @daily".into())
        } else {
            // Agones reads `5/15` as "from 5, every 15".
            let parser = CronParser::builder().sloppy_ranges(true).fixed_time_rule(FixedTimeRule::NoWildcard).build();
            parser.parse(text).map(|cron| Self::Fields(cron.into())).map_err(|error| error.to_string())
        }
    }

    /// `None` for a date that never comes, such as 30 February.
    pub(super) fn first_after(&self, moment: Zoned) -> Option<Timestamp> {
        match self {
            Self::Fields(cron) => Some(cron.find_next_occurrence(&Local(moment), false).ok()?.0.timestamp()),
            Self::Every(gap) => moment.timestamp().checked_add(*gap).ok(),
        }
    }
}

/// Reads a duration in Go's spelling, such as `2h45m`.
pub(super) fn parse_duration(text: &str) -> Option<SignedDuration> {
    let parsed = text.parse::<kube::core::Duration>().ok()?;
    let length = SignedDuration::try_from(std::time::Duration::from(parsed)).ok()?;
    Some(if parsed.is_negative() { -length } else { length })
}

/// Lets croner search over the version of jiff that Kubernetes' types use.
#[derive(Clone)]
struct Local(Zoned);

impl CronDateTime for Local {
    fn to_civil(&self) -> CivilDateTime {
        let time = &self.0;
        let [month, day, hour, minute, second] = [time.month(), time.day(), time.hour(), time.minute(), time.second()]
            .map(|part| part.unsigned_abs().into());
        let date = CivilDate::from_parts_unchecked(time.year().into(), month, day);
        CivilDateTime::new(date, CivilTime::from_parts_unchecked(hour, minute, second))
    }

    fn civil_weekday(&self) -> Weekday {
        Weekday::from_days_from_sunday(self.0.weekday().to_sunday_zero_offset().unsigned_abs().into())
    }

    fn resolve_civil(&self, at: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        let resolve = || {
            let [month, day, hour, minute, second] =
                [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(|part| i8::try_from(part).ok());
            let wall = civil::DateTime::new(at.year().try_into().ok()?, month?, day?, hour?, minute?, second?, 0);
            let zoned = self.0.time_zone().to_ambiguous_zoned(wall.ok()?);
            Some(match zoned.offset() {
                AmbiguousOffset::Unambiguous { .. } => Resolution::Single(Self(zoned.earlier().ok()?)),
                AmbiguousOffset::Gap { .. } => Resolution::Gap,
                AmbiguousOffset::Fold { .. } => {
                    Resolution::Ambiguous(Self(zoned.clone().earlier().ok()?), Self(zoned.later().ok()?))
                }
            })
        };
        resolve().ok_or(CronError::InvalidTime)
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0.checked_add(SignedDuration::from_secs(seconds)).ok().map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}
