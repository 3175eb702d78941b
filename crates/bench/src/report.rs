//! What a run found.

use std::{collections::BTreeMap, fmt};

use anyhow::ensure;
use serde::Serialize;

use crate::load::Timing;

/// Each phase's key and title, in the order in which they are shown.
const PHASES: [(&str, &str); 7] = [
    ("bare_write", "One at a time: bare write"),
    ("allocation", "One at a time: allocation"),
    ("grpc_allocation", "One at a time: over gRPC"),
    ("bare_burst", "Burst: bare writes"),
    ("burst", "Burst: allocations"),
    ("grpc_burst", "Burst: over gRPC"),
    ("joins", "Burst: joins"),
];

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub servers: usize,
    /// Until all were Ready.
    pub start_seconds: Option<f64>,
    pub phases: BTreeMap<String, Timing>,
    /// Servers and seats that went to a second caller.
    pub given_twice: usize,
    /// Those that were granted, but that the API does not show as taken.
    pub not_stored: usize,
}

impl Report {
    /// Fails if the product broke a guarantee.
    pub fn verify(&self) -> anyhow::Result<()> {
        ensure!(self.given_twice + self.not_stored == 0, "a server or a seat was handed out twice, or not stored");
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(seconds) = self.start_seconds else { return f.write_str("Nothing was measured.") };
        writeln!(f, "{} servers were Ready after {seconds:.1} s.\n", self.servers)?;
        writeln!(f, "{:26}   DONE  FAILED   PER SEC    P50 MS    P99 MS    MAX MS", "")?;
        let phases = || PHASES.iter().filter_map(|(key, title)| Some((title, self.phases.get(*key)?)));
        for (title, Timing { succeeded, failed, per_second, p50_ms, p99_ms, max_ms, .. }) in phases() {
            writeln!(f, "{title:26}{succeeded:7}{failed:8}{per_second:10.1}{p50_ms:10.1}{p99_ms:10.1}{max_ms:10.1}")?;
        }
        for (title, failure) in phases().filter_map(|(title, timing)| Some((title, timing.first_failure.as_ref()?))) {
            write!(f, "\n{title}: the first failure was {failure:?}")?;
        }
        write!(f, "\nHanded out twice: {}. Granted but not stored: {}.", self.given_twice, self.not_stored)
    }
}
