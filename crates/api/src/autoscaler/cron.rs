//! When a schedule's period starts.

use std::cmp::Ordering;

use croner::{
    CivilDate, CivilDateTime, CivilTime, CronDateTime, CronError, Resolution, Weekday,
    parser::{CronParser, FixedTimeRule},
};
use jiff::{SignedDuration, Timestamp, Zoned, civil, tz::AmbiguousOffset};

const DESCRIPTORS: [&str; 6] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@hourly"];
const WEEKDAY_FIELD: usize = 4;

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
            parser.parse(&for_croner(text)).map(|cron| Self::Fields(cron.into())).map_err(|error| error.to_string())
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

/// Spells each field so that croner reads it as robfig/cron does, which Agones uses.
fn for_croner(text: &str) -> String {
    let field = |(place, field): (usize, &str)| {
        let mut ranges = Vec::from_iter(field.split(',').map(|range| respelt(range, place == WEEKDAY_FIELD)));
        // With a star in one of the two fields for days, only the other counts. Croner looks for it only at the front.
        ranges.sort_by_key(|range| range != "*");
        ranges.join(",")
    };
    Vec::from_iter(text.split_whitespace().enumerate().map(field)).join(" ")
}

fn respelt(range: &str, is_weekday: bool) -> String {
    match range.split_once('/') {
        None if range == "?" => "*".into(),
        Some(("*" | "?", step)) if step.parse() == Ok(1u8) => "*".into(),
        Some(("?", step)) => format!("*/{step}"),
        // Croner's week goes on to a second Sunday, numbered 7.
        Some((first, step)) if is_weekday && !first.contains(['*', '-', '7']) => format!("{first}-6/{step}"),
        _ => range.into(),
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

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;
    use proptest::prelude::*;

    use super::*;

    const FIELD: &str =
        r"\*|\*/[0-9]{1,2}|[0-9]|[1-5]-[0-7]|[0-9]/[0-9]|[1-9],[1-9]|[-0-9*/,?#LW+é]{1,4}|MON|[0-9]{20}";

    /// The days on which it fires in the first half of January 2030, whose Mondays are the 7th and the 14th.
    fn days(text: &str) -> Vec<i8> {
        let cron = Cron::parse(text).unwrap();
        let fires = |day: &i8| {
            let midnight = civil::date(2030, 1, *day).to_zoned(TimeZone::UTC).unwrap();
            let next = cron.first_after(&midnight - SignedDuration::from_secs(1)).unwrap();
            next.to_zoned(TimeZone::UTC).date() == midnight.date()
        };
        (1..=15).filter(fires).collect()
    }

    #[test]
    fn every_spelling_of_a_star_leaves_the_day_to_the_other_field() {
        for star in ["*", "?", "*/1", "?/1", "*/01", "3,*", "3,?", "3,*/1"] {
            assert_eq!(days(&format!("* * {star} * MON")), [7, 14], "{star}");
            assert_eq!(days(&format!("* * 9 * {star}")), [9], "{star}");
            assert_eq!(days(&format!("{star} {star} 9 {star} *")), [9], "{star}");
        }
        assert!(Cron::parse("99,* * * * *").is_err());
    }

    #[test]
    fn a_longer_step_is_no_star_and_ends_with_saturday() {
        assert_eq!(days("* * */10 * MON"), [1, 7, 11, 14]);
        assert_eq!(days("?/5 * ?/10 * MON"), [1, 7, 11, 14]);
        assert_eq!(days("* * * * 1/3"), [3, 7, 10, 14]);
        assert_eq!(days("* * * * MON/3"), [3, 7, 10, 14]);
        assert_eq!(days("* * * * SUN/6"), [5, 6, 12, 13]);
    }

    proptest! {
        #[test]
        fn a_duration_is_the_sum_of_its_parts(hours in 0..2_000_000i64, minutes in 0..999i64, seconds in 0..999i64, sign in "[-+]?") {
            let length = SignedDuration::from_secs(hours * 3600 + minutes * 60 + seconds);
            let parsed = parse_duration(&format!("{sign}{hours}h{minutes}m{seconds}s"));
            prop_assert_eq!(parsed, Some(if sign == "-" { -length } else { length }));
        }

        #[test]
        fn no_gap_overflows(gap in r"-?([0-9.]{1,21}(h|m|s|ns|µs|é)){1,3}") {
            let start = Timestamp::UNIX_EPOCH.to_zoned(TimeZone::UTC);
            let next = Cron::parse(&format!("@every {gap}")).ok().and_then(|cron| cron.first_after(start));
            prop_assert!(next.is_none_or(|next| Some(next.as_duration()) == parse_duration(&gap)));
        }

        #[test]
        fn the_next_start_is_the_first_minute_that_fits(minute in 0..60i64, step in 1..30usize, hour in 0..24i64, now in 0..4_000_000_000i64) {
            let minutes = Vec::from_iter((minute..60).step_by(step));
            let expected = (now / 60 + 1..).find(|at| minutes.contains(&(at % 60)) && at / 60 % 24 >= hour);
            let cron = Cron::parse(&format!("{minute}/{step} {hour}-23 * * *")).unwrap();
            let next = cron.first_after(Timestamp::from_second(now).unwrap().to_zoned(TimeZone::UTC));
            prop_assert_eq!(next.map(Timestamp::as_second), expected.map(|at| at * 60));
        }

        #[test]
        fn any_fields_are_refused_or_lead_forward(
            fields in prop::collection::vec(prop_oneof![Just("*".to_owned()), FIELD], 5),
            zone in "UTC|Europe/Paris|Australia/Lord_Howe|Pacific/Apia",
            now in 0..4_000_000_000i64,
        ) {
            let now = Timestamp::from_second(now).unwrap();
            let next = Cron::parse(&fields.join(" ")).ok().and_then(|cron| cron.first_after(now.in_tz(&zone).unwrap()));
            prop_assert!(next.is_none_or(|next| next > now));
        }
    }
}
