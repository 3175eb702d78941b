//! Demand from a CSV file, as spreadsheets and databases save it.
//!
//! `table` finds the rows and the two columns, and `numbers`, `times` and `lengths` read their cells. What one cell
//! leaves open, such as the mark in 1,234, is settled by the others or refused.

mod lengths;
mod numbers;
mod table;
#[cfg(test)]
mod tests;
mod times;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use regatta_manifest::quote;
use regatta_orchestrator::replay::{Request, Trace};

use self::{
    numbers::Numbers,
    table::{Problem, Table},
    times::Times,
};
use crate::output::warn;

const MAX_FILE_MIB: u64 = 512;
const MAX_REQUESTS: usize = 10_000_000;
const MAX_SECONDS: f64 = 366.0 * 86_400.0;

/// What a file cannot say of itself.
#[derive(Args, Default)]
pub(super) struct TimeOptions {
    /// The zone of the CSV's times that name none, such as Europe/Paris [default: UTC]
    #[arg(long, value_name = "ZONE", conflicts_with = "fleet", value_parser = zone)]
    timezone: Option<TimeZone>,

    /// How the CSV writes its times, as for strptime: '%d/%m/%Y %H:%M:%S' [default: told from the file]
    #[arg(long, value_name = "FORMAT", conflicts_with = "fleet")]
    time_format: Option<String>,
}

fn zone(name: &str) -> Result<TimeZone, &'static str> {
    TimeZone::get(name).map_err(|_| "expected an IANA time zone, such as Europe/Paris")
}

pub(super) fn read(file: &Path, options: &TimeOptions) -> anyhow::Result<Trace> {
    let is_stdin = file == Path::new("-");
    let name = if is_stdin { "stdin".into() } else { file.display().to_string() };
    let bytes = if is_stdin { bounded(io::stdin()) } else { File::open(file).and_then(bounded) };
    let bytes = bytes.with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_MIB << 20, "{name} is larger than {MAX_FILE_MIB} MiB");
    let (trace, doubt) = parse(&bytes, &name, options)?;
    doubt.into_iter().for_each(|doubt| warn(format_args!("{name}: {doubt}")));
    Ok(trace)
}

fn bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take((MAX_FILE_MIB << 20) + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The trace, and a warning if its times look damaged.
fn parse(bytes: &[u8], name: &str, options: &TimeOptions) -> anyhow::Result<(Trace, Option<&'static str>)> {
    // A malformed byte does no harm in another column, and makes a bad cell in these two.
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let mut requests = requests(&text, options).map_err(|Problem { at, cause }| {
        let line = at.map(|at| format!(":{}", table::line_at(&text, at))).unwrap_or_default();
        anyhow!("{name}{line}: {}", quote::abridge(&cause, quote::MAX_LINE_BYTES))
    })?;
    // Ties go by length, so that the order of the rows changes nothing.
    requests.sort_unstable_by(|a, b| a.at.total_cmp(&b.at).then(a.match_length.total_cmp(&b.match_length)));
    let first = requests.first().with_context(|| format!("{name}: there are no requests in it"))?.at;
    let doubt = doubt(&requests);
    requests.iter_mut().for_each(|request| request.at -= first);
    let start = Timestamp::from_duration(SignedDuration::try_from_secs_f64(first)?)?;
    // The digits beyond are the rounding of a float.
    Ok((Trace { start: start.round(jiff::Unit::Microsecond)?, requests }, doubt))
}

/// In the file's order, with times in seconds since 1970.
fn requests(text: &str, options: &TimeOptions) -> Result<Vec<Request>, Problem> {
    let table = Table::find(text)?;
    let shown_mark = table.find_map(|row| numbers::shown_mark(row.time).or_else(|| numbers::shown_mark(row.length)));
    let mut numbers = Numbers::new(shown_mark, table.delimiter);
    let mut times = Times::new(options, table.find_map(|row| times::shown_order(row.time)), table.time.unit);
    let mut requests = Vec::new();
    // Each with the place of its row.
    let (mut earliest, mut latest) = ((f64::INFINITY, 0), (f64::NEG_INFINITY, 0));
    let mut rows = table.rows();
    while let Some(row) = rows.read()? {
        let bad = |what: &str, cell: &str, cause: String| match cell {
            "" => Problem::at(row.at, format!("the {what} is missing")),
            _ => Problem::at(row.at, format!("the {what} {cell:?} {cause}")),
        };
        let at = times.read(row.time, &mut numbers).map_err(|cause| bad("time", row.time, cause))?;
        let length = lengths::read(row.length, table.length.unit, &mut numbers);
        let match_length = length.map_err(|cause| bad("length", row.length, cause))?;
        if match_length > MAX_SECONDS {
            return Err(bad("length", row.length, "is over 366 days".into()));
        }
        earliest = if at < earliest.0 { (at, row.at) } else { earliest };
        latest = if at > latest.0 { (at, row.at) } else { latest };
        if latest.0 - earliest.0 > MAX_SECONDS {
            let other = table::line_at(text, earliest.1.min(latest.1));
            return Err(bad("time", row.time, format!("is over 366 days from that of line {other}")));
        }
        if requests.len() == MAX_REQUESTS {
            return Err(Problem::at(row.at, format!("a file may have at most {MAX_REQUESTS} requests")));
        }
        requests.push(Request { at, match_length });
    }
    Ok(requests)
}

/// A spreadsheet saves a time as its cell shows it. Either slip turns a steady stream into bursts.
fn doubt(sorted: &[Request]) -> Option<&'static str> {
    let (first, last) = (sorted.first()?.at, sorted.last()?.at);
    let has_ties = sorted.windows(2).any(|pair| pair[0].at == pair[1].at);
    if has_ties && sorted.iter().all(|request| request.at % 60.0 == 0.0) {
        return Some("all times are whole minutes, so requests come in bursts; if they did not, save the seconds too");
    }
    // The years 2009 to 2064, and more requests a second than are likely.
    let are_days = (40_000.0..60_000.0).contains(&first) && last > first && last - first < sorted.len() as f64 / 10.0;
    are_days.then_some("the times are read as seconds; if they are a spreadsheet's days, format them as dates")
}
