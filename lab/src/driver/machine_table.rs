//! The table of `docs/performance.md` that sets this build beside an earlier one, on one machine.

use super::{
    results::{CURRENT, EARLIER, Results},
    table::{RATE, comparison},
};

pub(super) const MARKER: &str = "<!-- `cargo xtask bench machine` writes this table. -->\n";
const HEADING: &str = "| Measure | This build | The earlier one | Times better |\n|---|---|---|---|\n";

/// Each row's title, its unit, and the path of its figure within a run.
const ROWS: [(&str, &str, &str); 16] = [
    ("Bare writes from 50 clients", RATE, "writes/api/per_second"),
    ("Puts to etcd alone, in the same runs", RATE, "writes/etcd/per_second"),
    ("Bare writes in a burst, which games hear of", RATE, "allocations/bare_burst/per_second"),
    ("Allocations in a burst over gRPC", RATE, "allocations/grpc_burst/per_second"),
    ("One allocation, median", " ms", "allocations/allocation/p50_ms"),
    ("The same over gRPC", " ms", "allocations/grpc_allocation/p50_ms"),
    ("One bare SQLite commit, in the same runs", " ms", "allocations/commit/p50_ms"),
    ("Time until 2,000 games are Ready", " s", "allocations/start/seconds"),
    ("The daemon's CPU time to start a game", " ms", "allocations/start/cpu_ms"),
    ("Restart until the first allocation", " s", "restart/seconds"),
    ("Wake from zero, less the game's own start", " ms", "wake/own_ms"),
    ("The same, in bare commits", "", "wake/commits"),
    ("The daemon's CPU time for a join to a list of 100", " ms", "joins/list_100/cpu_ms"),
    ("The same, to a list of 1,000", " ms", "joins/list_1000/cpu_ms"),
    ("The daemon's CPU time for a request that waits", " ms", "queue/no_queue/cpu_ms"),
    ("The same, behind 9,000 others", " ms", "queue/behind/cpu_ms"),
];

/// Gives nothing unless both builds were measured.
pub(super) fn render(results: &Results) -> Option<String> {
    let row = |(title, unit, path): (&str, &str, &str)| {
        Some(comparison(title, unit, results.median(CURRENT, path)?, results.median(EARLIER, path)?))
    };
    let rows: String = ROWS.into_iter().filter_map(row).collect();
    (!rows.is_empty()).then(|| format!("{HEADING}{rows}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_higher_rate_and_a_shorter_time_are_better_and_the_table_needs_both_builds() {
        let run =
            |rate, seconds| vec![json!({"writes": {"api": {"per_second": rate}}, "restart": {"seconds": seconds}})];
        let mut results = Results::default();
        results.runs.insert(CURRENT.into(), run(800, 2));
        assert_eq!(render(&results), None);

        results.runs.insert(EARLIER.into(), run(200, 6));
        let rows = "| Bare writes from 50 clients | 800/s | 200/s | 4 |\n\
                    | Restart until the first allocation | 2 s | 6 s | 3 |\n";
        assert_eq!(render(&results), Some(format!("{HEADING}{rows}")));
    }
}
