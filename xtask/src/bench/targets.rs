//! The targets, and how the results stand against them.

use anyhow::{Context, Result};

use self::Goal::{AtLeast, AtMost};
use super::results::Results;

const TABLE_START: &str = "<!-- `cargo xtask bench` writes this table. -->\n";

#[derive(Clone, Copy)]
pub(super) enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

/// Its title, its unit, the path of the figure, that of the figure to divide it by, and the goal for the result.
type Target = (&'static str, &'static str, &'static str, Option<&'static str>, Goal);

#[rustfmt::skip]
const TARGETS: &[Target] = &[
    ("One allocation, p50, to a bare write", "ms", "regatta/phases/allocation/p50_ms", Some("regatta/phases/bare_write/p50_ms"), AtMost(1.5)),
    ("One allocation, p50, to Agones", "ms", "regatta/phases/allocation/p50_ms", Some("agones/phases/allocation/p50_ms"), AtMost(1.0)),
    ("One allocation, p50, to tuned Agones", "ms", "regatta/phases/allocation/p50_ms", Some("agones/tuned/allocation/p50_ms"), AtMost(1.0)),
    ("One allocation, p99, to tuned Agones", "ms", "regatta/phases/allocation/p99_ms", Some("agones/tuned/allocation/p99_ms"), AtMost(1.0)),
    ("Burst on the Kubernetes API, to Agones", "/s", "regatta/phases/burst/per_second", Some("agones/phases/burst/per_second"), AtLeast(2.0)),
    ("Burst on the Kubernetes API, to tuned Agones", "/s", "regatta/phases/burst/per_second", Some("agones/tuned/burst/per_second"), AtLeast(2.0)),
    ("Burst over gRPC, to bare writes", "/s", "regatta/phases/grpc_burst/per_second", Some("regatta/phases/bare_burst/per_second"), AtLeast(0.8)),
    ("Seats, to Agones", "/s", "regatta/phases/joins/per_second", Some("agones/phases/joins/per_second"), AtLeast(20.0)),
    ("Seats refused", "of 1,000", "regatta/phases/joins/failed", None, AtMost(0.0)),
    ("Time for 2,000 to be Ready, to Agones", "s", "regatta/start_seconds", Some("agones/start_seconds"), AtMost(0.5)),
    ("Writes per server started", "", "regatta/start/writes_per_server", None, AtMost(6.0)),
    ("Conflicts among them", "%", "regatta/start/conflict_percent", None, AtMost(2.0)),
    ("Own CPU for that, to Agones", "s", "regatta/start/cpu_seconds", Some("agones/start/cpu_seconds"), AtMost(0.2)),
    ("Own memory at 2,000, to Agones", "MB", "regatta/start/resident_mb", Some("agones/start/resident_mb"), AtMost(0.125)),
    ("Sidecar's private memory, to Agones", "MB", "regatta/sidecar/private_mb", Some("agones/sidecar/private_mb"), AtMost(0.1)),
    ("Sidecar's idle CPU, to Agones", "millicores", "regatta/sidecar/idle_millicores", Some("agones/sidecar/idle_millicores"), AtMost(1.0 / 3.0)),
    ("SDK write, p50, to a bare write", "ms", "regatta/sidecar/sdk_write/p50_ms", Some("regatta/phases/bare_write/p50_ms"), AtMost(2.0)),
    ("SDK claim, p50, to a bare write", "ms", "claims/claim/single/p50_ms", Some("claims/bare_write/single/p50_ms"), AtMost(2.0)),
    ("64 SDK claims in a row, to 64 bare writes", "ms", "claims/claim/in_a_row/p50_ms", Some("claims/bare_write/in_a_row/p50_ms"), AtMost(2.0)),
    ("Standalone burst over gRPC, to Agones' burst", "/s", "standalone/phases/grpc_burst/per_second", Some("agones/phases/burst/per_second"), AtLeast(50.0)),
    ("One allocation at 10,000 servers, to 1,000", "ms", "regatta-10000/phases/allocation/p50_ms", Some("regatta-1000/phases/allocation/p50_ms"), AtMost(1.5)),
    ("CPU per server started at 10,000, to 1,000", "ms", "regatta-10000/start/cpu_ms_per_server", Some("regatta-1000/start/cpu_ms_per_server"), AtMost(1.5)),
    ("The allocator alone at 100,000, to 1,000", "ms", "allocator-100000/p50_ms", Some("allocator-1000/p50_ms"), AtMost(2.0)),
    ("Framework's time for 50,000, to kube-runtime", "s", "framework-regatta-50000/seconds", Some("framework-kube-50000/seconds"), AtMost(1.0)),
    ("Framework's peak memory, to kube-runtime", "MB", "framework-regatta-50000/peak_mb", Some("framework-kube-50000/peak_mb"), AtMost(1.0)),
    ("Indexed lookup at 50,000, to 5,000", "ms", "framework-regatta-50000/lookup/p50_ms", Some("framework-regatta-5000/lookup/p50_ms"), AtMost(2.0)),
    ("Indexed lookup at 50,000, to kube-runtime's scan", "ms", "framework-regatta-50000/lookup/p50_ms", Some("framework-kube-50000/lookup/p50_ms"), AtMost(1.0)),
];

pub(super) struct Row {
    pub(super) title: &'static str,
    unit: &'static str,
    figure: f64,
    other: Option<f64>,
    /// The median of the rounds' ratios, or the figure itself.
    pub(super) result: f64,
    rounds: usize,
    pub(super) goal: Goal,
    pub(super) is_beside_agones: bool,
}

impl Row {
    fn is_met(&self) -> bool {
        match self.goal {
            AtLeast(least) => self.result >= least,
            AtMost(most) => self.result <= most,
        }
    }
}

/// A target that has not been measured has no row.
pub(super) fn judge(results: &Results) -> Vec<Row> {
    let row = |&(title, unit, path, other_path, goal): &Target| {
        let (figures, others) = (results.of(path), other_path.map(|path| results.of(path)));
        let outcomes = match &others {
            Some(others) => figures.iter().zip(others).map(|(figure, other)| figure / other).collect(),
            None => figures.clone(),
        };
        let is_beside_agones = other_path.is_some_and(|path| path.starts_with("agones/"));
        let (rounds, other) = (outcomes.len(), others.and_then(median));
        Some(Row {
            title,
            unit,
            figure: median(figures)?,
            other,
            result: median(outcomes)?,
            rounds,
            goal,
            is_beside_agones,
        })
    };
    TARGETS.iter().filter_map(row).collect()
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

/// To three digits.
pub(super) fn short(value: f64) -> String {
    format!("{value:.2e}").parse().unwrap_or(value).to_string()
}

pub(super) fn table(rows: &[Row]) -> String {
    let line = |row: &Row| {
        let Row { title, unit, figure, other, result, rounds, goal, .. } = *row;
        let with_unit = |value| format!("{} {unit}", short(value)).replace(" /", "/").trim_end().to_owned();
        let (other, ratio) = other.map(|other| (with_unit(other), short(result))).unwrap_or_default();
        let goal = match goal {
            AtLeast(least) => format!("≥ {}", short(least)),
            AtMost(most) => format!("≤ {}", short(most)),
        };
        let verdict = if row.is_met() { "Met" } else { "**Missed**" };
        format!("| {title} | {} | {other} | {ratio} | {goal} | {verdict} | {rounds} |\n", with_unit(figure))
    };
    let head = "| Measure | Regatta | Compared to | Ratio | Target | | Rounds |\n|---|---|---|---|---|---|---|\n";
    rows.iter().map(line).fold(head.into(), |table, line| table + &line)
}

/// The page, with its table replaced.
pub(super) fn with_table(page: &str, rows: &[Row]) -> Result<String> {
    let (before, rest) = page.split_once(TABLE_START).context("the page does not mark its table")?;
    let after = rest.split_inclusive('\n').skip_while(|line| line.starts_with('|')).collect::<String>();
    Ok(format!("{before}{TABLE_START}{}{after}", table(rows)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::bench::{CHART, PAGE, chart};
    use crate::workspace;

    #[test]
    fn a_ratio_is_the_median_of_the_rounds_ratios_and_a_miss_is_named() {
        let rounds = |seconds: [f64; 3]| seconds.map(|seconds| json!({"start_seconds": seconds})).to_vec();
        let results = Results(
            [("regatta".into(), rounds([6.0, 70.0, 1.0])), ("agones".into(), rounds([10.0, 100.0, 20.0]))].into(),
        );
        let table = table(&judge(&results));
        assert!(
            table.ends_with(
                "---|\n| Time for 2,000 to be Ready, to Agones | 6 s | 20 s | 0.6 | ≤ 0.5 | **Missed** | 3 |\n"
            ),
            "{table}"
        );
    }

    #[test]
    fn the_page_and_the_chart_show_the_stored_results() {
        let read = |file| String::from_utf8(workspace::read(&workspace::path(file)).unwrap()).unwrap();
        let rows = judge(&Results::load().unwrap());
        assert_eq!(read(PAGE), with_table(&read(PAGE), &rows).unwrap(), "run `cargo xtask bench`");
        assert_eq!(read(CHART), chart::draw(&rows));
    }
}
