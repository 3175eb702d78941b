//! The figures of each run, round by round.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::workspace;

const FILE: &str = "lab/results.json";

/// The runs of the part `machine`.
pub(super) const CURRENT: &str = "machine";
pub(super) const EARLIER: &str = "machine-earlier";

#[derive(Default)]
pub(super) struct Results {
    pub(super) runs: BTreeMap<String, Vec<Value>>,
}

impl Results {
    pub(super) fn load() -> Result<Self> {
        let stored = workspace::read(&workspace::path(FILE))?;
        Ok(Self { runs: serde_json::from_slice(&stored).context(FILE)? })
    }

    /// Saved at once, since a later run may fail. A first round drops the earlier ones.
    pub(super) fn record(&mut self, run: &str, round: usize, figures: Value) -> Result<()> {
        let rounds = self.runs.entry(run.into()).or_default();
        rounds.truncate(round);
        rounds.push(rounded(figures));
        workspace::write(&workspace::path(FILE), format!("{:#}\n", serde_json::json!(self.runs)).as_bytes())
    }

    /// Over the rounds of a run, the median of the figure at a path such as `phases/burst/per_second`.
    pub(super) fn median(&self, run: &str, path: &str) -> Option<f64> {
        let pointer = format!("/{path}");
        let rounds = self.runs.get(run)?;
        let mut figures: Vec<_> = rounds.iter().filter_map(|round| round.pointer(&pointer)?.as_f64()).collect();
        figures.sort_by(f64::total_cmp);
        let upper = *figures.get(figures.len() / 2)?;
        let lower = figures[(figures.len() - 1) / 2];
        Some(lower.midpoint(upper))
    }
}

pub(super) fn round_to_digits(value: f64, digits: usize) -> f64 {
    format!("{value:.*e}", digits - 1).parse().unwrap_or(value)
}

/// To four digits, which is more than any of them repeats to.
fn rounded(figures: Value) -> Value {
    match figures {
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, rounded(value))).collect(),
        Value::Number(number) if number.is_f64() => number.as_f64().map(|figure| round_to_digits(figure, 4)).into(),
        other => other,
    }
}
