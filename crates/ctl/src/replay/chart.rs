//! Demand, idle servers and misses over time, in block characters.

use jiff::{SignedDuration, Timestamp};
use regatta_manifest::Printable;
use regatta_orchestrator::replay::Sample;

use super::report::{Figures, amount};
use crate::output::Tone;

const WIDTH: usize = 60;
const INDENT: usize = 10;
const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Misses have the scale of the requests, and all idle servers share one, so that rows can be compared.
///
/// `None` if no time passes.
pub(super) fn draw(start: Timestamp, figures: &[Figures]) -> Option<String> {
    let samples = &figures.first()?.samples;
    let (first, last) = samples.first().zip(samples.last()).filter(|(first, _)| first.seconds > 0.0)?;
    let requests = per_second(samples, |sample| sample.requests as f64);
    let idle = Vec::from_iter(figures.iter().map(|it| per_second(&it.samples, |sample| sample.idle_server_seconds)));
    let most_idle = peak(&idle.concat());
    let mut chart = row("requests", &requests, peak(&requests), "/s", Tone::Plain);
    for (figures, idle) in figures.iter().zip(&idle) {
        let missed = per_second(&figures.samples, |sample| sample.missed as f64);
        chart += &format!("{}\n", Printable(&figures.label));
        chart += &row("  idle", idle, most_idle, "", Tone::Busy);
        chart += &row("  missed", &missed, peak(&requests), "/s", Tone::Bad);
    }
    let [from, until] = [first.at, last.at + last.seconds].map(|seconds| {
        let time = start.checked_add(SignedDuration::from_secs_f64(seconds));
        time.and_then(|time| time.round(jiff::Unit::Second)).map(|time| time.to_string()).unwrap_or_default()
    });
    Some(format!("{chart}{:INDENT$}{from}{until:>rest$}\n", "", rest = WIDTH - from.len()))
}

/// One value for each column.
fn per_second(samples: &[Sample], count: impl Fn(&Sample) -> f64) -> Vec<f64> {
    let column = |all: &[Sample]| all.iter().map(&count).sum::<f64>() / all.iter().map(|it| it.seconds).sum::<f64>();
    samples.chunks(samples.len().div_ceil(WIDTH)).map(column).collect()
}

fn peak(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}

fn row(name: &str, values: &[f64], full: f64, unit: &str, tone: Tone) -> String {
    format!("{name:INDENT$}{} peak {}{unit}\n", tone.paint(&bars(values, full)), amount(peak(values)))
}

/// Rounded up, so that a single miss shows.
fn bars(values: &[f64], full: f64) -> String {
    let top = BLOCKS.len() - 1;
    let height = |value: f64| if value > 0.0 { (value / full * top as f64 - 1e-6).ceil().max(1.0) as usize } else { 0 };
    values.iter().map(|value| BLOCKS[height(*value).min(top)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_nothing_is_blank() {
        assert_eq!(bars(&[0.0, 1e-9, 4.0, 4.1, 8.0], 8.0), " ▁▄▅█");
        assert_eq!(bars(&[0.0], 0.0), " ");
    }
}
