//! The figures of a replay, as a table and as JSON.

use jiff::SignedDuration;
use regatta_orchestrator::replay::{Game, Outcome, Sample, Trace};
use serde_json::{Value, json};

use crate::{
    output::counted,
    table::{Table, cell},
};

const PERCENTILES: [(&str, f64); 4] = [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("max", 1.0)];

/// An [`Outcome`] without each request's wait, so that many fit in memory.
pub(super) struct Figures {
    pub(super) label: String,
    found_ready: f64,
    waited_over_1s: usize,
    /// At each of the percentiles. `None` if no request was served.
    waits: [Option<f64>; PERCENTILES.len()],
    refused: usize,
    idle_hours: f64,
    loading_hours: f64,
    pub(super) samples: Vec<Sample>,
}

impl Figures {
    pub(super) fn new(label: String, outcome: Outcome) -> Self {
        let to_milliseconds = |wait: f32| (f64::from(wait) * 1000.0).round() / 1000.0;
        Self {
            label,
            found_ready: outcome.found_ready(),
            waited_over_1s: outcome.waited_over(1.0),
            waits: PERCENTILES.map(|(_, share)| outcome.wait_at(share).map(to_milliseconds)),
            refused: outcome.refused(),
            idle_hours: outcome.idle_server_seconds / 3600.0,
            loading_hours: outcome.loading_server_seconds / 3600.0,
            samples: outcome.samples,
        }
    }
}

pub(super) struct Report<'a> {
    pub(super) trace: &'a Trace,
    pub(super) game: Game,
    /// Of a server for an hour.
    pub(super) price: Option<f64>,
    pub(super) figures: &'a [Figures],
}

impl Report<'_> {
    /// What was replayed, so that a misread file shows.
    pub(super) fn heading(&self) -> String {
        let requests = &self.trace.requests;
        let length = requests.iter().map(|request| request.match_length).sum::<f64>() / requests.len() as f64;
        format!(
            "{} in {}, with matches of {} on average.\nServers load in {} and {}. A request waits at most {}.\n",
            counted(requests.len() as i64, "request"),
            duration(self.seconds()),
            duration(length),
            duration(self.game.load_time.as_secs_f64()),
            if self.game.is_reused { "are reused" } else { "play one match" },
            duration(self.game.max_wait.as_secs_f64()),
        )
    }

    pub(super) fn table(&self) -> String {
        let header = ["AUTOSCALER", "FOUND-READY", "WAITED>1S"].map(String::from).into_iter();
        let header = header.chain(PERCENTILES.map(|(name, _)| name.to_uppercase()));
        let header =
            header.chain(["REFUSED".into(), "IDLE-HOURS".into()]).chain(self.price.map(|_| "IDLE-COST".into()));
        let rows = self.figures.iter().map(|figures| {
            let mut row = vec![cell(&figures.label), cell(percent(figures.found_ready)), cell(figures.waited_over_1s)];
            row.extend(figures.waits.map(|wait| cell(wait.map(|wait| format!("{wait:.1}s")).unwrap_or_default())));
            row.extend([cell(figures.refused), cell(amount(figures.idle_hours))]);
            row.extend(self.price.map(|price| cell(amount(price * figures.idle_hours))));
            row
        });
        Table::default().render(&Vec::from_iter([header.map(cell).collect()].into_iter().chain(rows)))
    }

    pub(super) fn json(&self) -> Value {
        let sample = |sample: &Sample| {
            json!({
                "at": sample.at,
                "seconds": sample.seconds,
                "requests": sample.requests,
                "missed": sample.missed,
                "idleServerSeconds": sample.idle_server_seconds,
            })
        };
        let autoscaler = |figures: &Figures| {
            json!({
                "name": figures.label,
                "foundReady": figures.found_ready,
                "waitedOver1s": figures.waited_over_1s,
                "waitSeconds": Value::from_iter(PERCENTILES.map(|(name, _)| name).into_iter().zip(figures.waits)),
                "refused": figures.refused,
                "idleServerHours": figures.idle_hours,
                "loadingServerHours": figures.loading_hours,
                "idleCost": self.price.map(|price| price * figures.idle_hours),
                "samples": Value::from_iter(figures.samples.iter().map(sample)),
            })
        };
        json!({
            "start": self.trace.start,
            "seconds": self.seconds(),
            "requests": self.trace.requests.len(),
            "loadSeconds": self.game.load_time.as_secs_f64(),
            "maxWaitSeconds": self.game.max_wait.as_secs_f64(),
            "reuse": self.game.is_reused,
            "autoscalers": Value::from_iter(self.figures.iter().map(autoscaler)),
        })
    }

    fn seconds(&self) -> f64 {
        let requests = &self.trace.requests;
        requests.first().zip(requests.last()).map_or(0.0, |(first, last)| last.at - first.at)
    }
}

/// Rounded down, so that a goal never seems to be met when it is not.
fn percent(share: f64) -> String {
    format!("{:.2}%", (share * 10_000.0 + 1e-9).floor() / 100.0)
}

/// With two decimals, or as many more as show two digits.
pub(super) fn amount(value: f64) -> String {
    let decimals = if value > 0.0 { (1.0 - value.log10().floor()).clamp(2.0, 6.0) as usize } else { 2 };
    format!("{value:.decimals$}")
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..60.0 => format!("{}s", (seconds * 100.0).round() / 100.0),
        _ => format!("{:#}", SignedDuration::from_secs(seconds.round() as i64)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_hides_neither_a_miss_nor_a_small_cost() {
        assert_eq!([0.999_99, 0.57, 1.0].map(percent), ["99.99%", "57.00%", "100.00%"]);
        assert_eq!([0.0, 0.001_23, 0.5, 1234.567].map(amount), ["0.00", "0.0012", "0.50", "1234.57"]);
    }
}
