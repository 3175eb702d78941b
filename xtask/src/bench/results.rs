//! The figures of each run, round by round.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::workspace;

const FILE: &str = "lab/results.json";

#[derive(Default)]
pub(super) struct Results(pub(super) BTreeMap<String, Vec<Value>>);

impl Results {
    pub(super) fn load() -> Result<Self> {
        serde_json::from_slice(&workspace::read(&workspace::path(FILE))?).map(Self).context(FILE)
    }

    /// Saved at once, since a later run may fail. A first round drops the earlier ones.
    pub(super) fn record(&mut self, run: &str, round: usize, figures: Value) -> Result<()> {
        let rounds = self.0.entry(run.into()).or_default();
        rounds.truncate(round);
        rounds.push(rounded(figures));
        workspace::write(&workspace::path(FILE), format!("{:#}\n", serde_json::json!(self.0)).as_bytes())
    }

    /// In each round, the figure at a path such as `RUN/phases/burst/per_second`.
    pub(super) fn of(&self, path: &str) -> Vec<f64> {
        let (run, pointer) = path.split_at(path.find('/').unwrap_or(path.len()));
        self.0.get(run).into_iter().flatten().filter_map(|round| round.pointer(pointer)?.as_f64()).collect()
    }
}

/// To four digits, which is more than any of them repeats to.
fn rounded(figures: Value) -> Value {
    match figures {
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, rounded(value))).collect(),
        Value::Number(number) if number.is_f64() => {
            number.as_f64().and_then(|it| format!("{it:.3e}").parse::<f64>().ok()).into()
        }
        other => other,
    }
}
