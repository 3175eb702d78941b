//! When a request came.

use jiff::{
    civil::{DateTime, Time},
    fmt::{strtime, temporal::Pieces},
    tz::TimeZone,
};

use super::{
    TimeOptions,
    numbers::{Numbers, is_number},
};

/// In the year 5138, so a larger number counts something else.
const MAX_UNIX_SECONDS: f64 = 1e11;

const DATES: [&str; 3] = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y"];
const CLOCKS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
const OFFSETS: [&str; 3] = ["", " %:z", " %z"];

/// Of a date that ends in its year.
#[derive(Clone, Copy)]
pub(super) enum Order {
    DayFirst,
    MonthFirst,
}

/// The order, if this cell leaves no doubt of it.
pub(super) fn shown_order(cell: &str) -> Option<Order> {
    match before_year(cell)? {
        (13.., ..=12) => Some(Order::DayFirst),
        (..=12, 13..) => Some(Order::MonthFirst),
        _ => None,
    }
}

fn before_year(cell: &str) -> Option<(u8, u8)> {
    let mut parts = cell.split(['/', '-']);
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}

enum Format {
    Iso,
    Strptime(String),
}

impl Format {
    fn parse(&self, cell: &str) -> Option<(DateTime, Option<TimeZone>)> {
        let (time, zone) = match self {
            Self::Iso => {
                let pieces = Pieces::parse(cell).ok()?;
                let zone = pieces.to_numeric_offset().map(TimeZone::fixed).or(pieces.to_time_zone().ok()?);
                (pieces.date().to_datetime(pieces.time()?), zone)
            }
            Self::Strptime(format) => {
                let parts = strtime::parse(format, cell).ok().filter(|parts| parts.hour().is_some())?;
                let named = parts.iana_time_zone().map(TimeZone::get).transpose().ok()?;
                (parts.to_datetime().ok()?, parts.offset().map(TimeZone::fixed).or(named))
            }
        };
        // `%Y` would take the 01 of 01/02/30.
        (time.year() >= 1970).then_some((time, zone))
    }
}

/// Times of two kinds cannot be put in order.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Zoned,
    Local,
}

impl Kind {
    fn noun(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Zoned => "a date with a zone",
            Self::Local => "a date with no zone",
        }
    }
}

pub(super) struct Times<'a> {
    options: &'a TimeOptions,
    /// The last one that fitted comes first, since a failure allocates. No cell fits two with different results.
    formats: Vec<Format>,
    order: Option<Order>,
    /// What a plain number counts, in seconds.
    unit: f64,
    first_kind: Option<Kind>,
}

impl<'a> Times<'a> {
    pub(super) fn new(options: &'a TimeOptions, order: Option<Order>, unit: f64) -> Self {
        let ordered: &[&str] = match order {
            Some(Order::DayFirst) => &["%d/%m/%Y", "%d-%m-%Y"],
            Some(Order::MonthFirst) => &["%m/%d/%Y", "%m-%d-%Y"],
            None => &[],
        };
        let usual = DATES.iter().chain(ordered).flat_map(|date| CLOCKS.map(|clock| format!("{date} {clock}")));
        let usual = usual.flat_map(|local| OFFSETS.map(|offset| Format::Strptime(format!("{local}{offset}"))));
        let formats = match &options.time_format {
            Some(format) => vec![Format::Strptime(format.clone())],
            None => [Format::Iso].into_iter().chain(usual).collect(),
        };
        Self { options, formats, order, unit, first_kind: None }
    }

    /// In seconds since 1970.
    pub(super) fn read(&mut self, cell: &str, numbers: &mut Numbers) -> Result<f64, String> {
        let (seconds, kind) = match self.options.time_format.is_none() && is_number(cell) {
            true => (self.number(cell, numbers)?, Kind::Number),
            false => self.date(cell)?,
        };
        let first = *self.first_kind.get_or_insert(kind);
        if kind != first {
            let advice = if [kind, first].contains(&Kind::Number) { "write them alike" } else { "pass --timezone" };
            return Err(format!("is {}, but the first is {}; {advice}", kind.noun(), first.noun()));
        }
        Ok(seconds)
    }

    fn number(&self, cell: &str, numbers: &mut Numbers) -> Result<f64, String> {
        let seconds = numbers.read(cell)? * self.unit;
        // As in 1.89E+09.
        if cell.split_once(['e', 'E']).is_some_and(|(digits, _)| digits.len() < 11 && seconds >= 1e9) {
            return Err("has lost digits; format the column as a plain number, and save it again".into());
        }
        if seconds.abs() > MAX_UNIX_SECONDS {
            return Err("is too large for seconds; if it counts milliseconds, name the column `time_ms`".into());
        }
        Ok(seconds)
    }

    fn date(&mut self, cell: &str) -> Result<(f64, Kind), String> {
        let in_utc = cell.strip_suffix(" UTC").filter(|_| self.options.time_format.is_none());
        let mut formats = self.formats.iter().enumerate();
        let found = formats.find_map(|(place, format)| Some((place, format.parse(in_utc.unwrap_or(cell))?)));
        let (place, (time, zone)) = found.ok_or_else(|| self.why_not(cell))?;
        self.formats.swap(0, place);
        let zone = zone.or(in_utc.map(|_| TimeZone::UTC)).or_else(|| self.options.timezone.clone());
        let kind = if zone.is_some() { Kind::Zoned } else { Kind::Local };
        let timestamp = zone.unwrap_or(TimeZone::UTC).to_timestamp(time).map_err(|_| "is out of range")?;
        Ok((timestamp.as_duration().as_secs_f64(), kind))
    }

    fn why_not(&self, cell: &str) -> String {
        let is_clock = || cell.parse::<Time>().is_ok() || Time::strptime(CLOCKS[0], cell).is_ok();
        match &self.options.time_format {
            Some(format) => format!("is not a date since 1970 and a time of day in the format {format:?}"),
            None if self.order.is_none() && matches!(before_year(cell), Some((..=12, ..=12))) => {
                "may have the day or the month first; say which, as with --time-format '%d/%m/%Y %H:%M:%S'".into()
            }
            None if is_clock() => "has no date; put the date and the time of day in one column".into(),
            None => "is not seconds, or a date and time such as 2030-01-31 18:00:05; for another form, pass \
                --time-format"
                .into(),
        }
    }
}
