//! The table of `docs/performance.md` that sets Regatta beside Agones.

use anyhow::{Context, Result};

use super::results::{Results, round_to_digits};

pub(super) const PAGE: &str = "docs/performance.md";
pub(super) const MARKER: &str = "<!-- `cargo xtask bench` writes this table. -->\n";
const HEADING: &str = "| Measure | Regatta | Agones | Times better |\n|---|---|---|---|\n";

struct Row {
    title: &'static str,
    unit: &'static str,
    /// The path of the figure within a run.
    path: &'static str,
    /// Whether Agones' figure is that of its tuned phases.
    tuned: bool,
}

const ROWS: [Row; 9] = [
    Row::new("One allocation, median", " ms", "phases/allocation/p50_ms"),
    Row::new("The same, with Agones tuned", " ms", "phases/allocation/p50_ms").tuned(),
    Row::new("Allocations in a burst", RATE, "phases/burst/per_second"),
    Row::new("The same, with Agones tuned", RATE, "phases/burst/per_second").tuned(),
    Row::new("Players seated on five busy servers", RATE, "phases/joins/per_second"),
    Row::new("Time until 2,000 servers are Ready", " s", "start_seconds"),
    Row::new("The orchestrator's CPU time for that", " s", "start/cpu_seconds"),
    Row::new("The orchestrator's memory after that", " MB", "start/resident_mb"),
    Row::new("One sidecar's private memory", " MB", "sidecar/private_mb"),
];

/// The one unit of which more is better.
pub(super) const RATE: &str = "/s";

impl Row {
    const fn new(title: &'static str, unit: &'static str, path: &'static str) -> Self {
        Self { title, unit, path, tuned: false }
    }

    const fn tuned(self) -> Self {
        Self { tuned: true, ..self }
    }

    /// Gives nothing unless both products were measured.
    fn render(&self, results: &Results) -> Option<String> {
        let Self { title, unit, path, tuned } = *self;
        let agones_path = if tuned { path.replace("phases/", "tuned/") } else { path.into() };
        Some(comparison(title, unit, results.median("regatta", path)?, results.median("agones", &agones_path)?))
    }
}

/// A row that ends with how many times better `ours` is.
pub(super) fn comparison(title: &str, unit: &str, ours: f64, theirs: f64) -> String {
    // Rounded first, so that a reader who divides the columns gets the ratio.
    let (ours, theirs) = (round_to_digits(ours, 3), round_to_digits(theirs, 3));
    let ratio = if unit == RATE { ours / theirs } else { theirs / ours };
    format!("| {title} | {ours}{unit} | {theirs}{unit} | {} |\n", round_to_digits(ratio, 2))
}

pub(super) fn render(results: &Results) -> String {
    let rows: String = ROWS.iter().filter_map(|row| row.render(results)).collect();
    format!("{HEADING}{rows}")
}

/// The page, with `table` in place of the one that follows `marker`.
pub(super) fn replace_in(page: &str, marker: &str, table: &str) -> Result<String> {
    let (before, rest) = page.split_once(marker).with_context(|| format!("{PAGE} lacks the line {marker}"))?;
    let after: String = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect();
    Ok(format!("{before}{marker}{table}{after}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_ratio_is_that_of_the_medians_and_a_row_needs_both_figures() {
        let rounds = |seconds: [f64; 3]| seconds.map(|seconds| json!({"start_seconds": seconds})).to_vec();
        let mut results = Results::default();
        results.runs.insert("regatta".into(), rounds([6.0, 70.0, 1.0]));
        assert_eq!(render(&results), HEADING);

        results.runs.insert("agones".into(), rounds([10.0, 100.0, 20.0]));
        assert_eq!(render(&results), format!("{HEADING}| Time until 2,000 servers are Ready | 6 s | 20 s | 3.3 |\n"));
    }
}
