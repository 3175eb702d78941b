//! The time and the memory that `regatta replay` takes for a week of a million requests.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
    process::Command,
    time::Instant,
};

use anyhow::ensure;
use serde_json::{Value, json};
use xtask::command;

use super::{autoscaler, day_curve, random_trace};

const REQUESTS: usize = 1_000_000;
const WEEK: f64 = 7.0 * 86_400.0;

/// It needs GNU `time`.
pub(crate) fn run(regatta: &Path) -> anyhow::Result<Value> {
    let folder = tempfile::tempdir()?;
    let [demand, manifest, usage] = ["demand.csv", "autoscaler.json", "usage"].map(|name| folder.path().join(name));
    let trace = random_trace(1, WEEK, 3.02, |second| 0.604 * day_curve(second));
    ensure!(trace.requests.len() >= REQUESTS, "the week has only {} requests", trace.requests.len());
    let mut file = BufWriter::new(File::create(&demand)?);
    writeln!(file, "time,length")?;
    for request in &trace.requests {
        let time = jiff::Timestamp::from_millisecond(1_893_456_000_000 + (request.at * 1000.0) as i64)?;
        writeln!(file, "{time},{:.0}", request.match_length)?;
    }
    file.flush()?;
    fs::write(&manifest, json!(autoscaler("arena", json!(1), true)?).to_string())?;

    let mut replay = Command::new("time");
    replay.args(["--format=%M", "--output"]).arg(&usage).arg(regatta).args(["replay", "--load-time=30s"]);
    let started = Instant::now();
    command::read(replay.arg("--demand").arg(demand).arg("-f").arg(manifest))?;
    let seconds = started.elapsed().as_secs_f64();
    let kibibytes: f64 = fs::read_to_string(usage)?.trim().parse()?;
    Ok(json!({"requests": trace.requests.len(), "seconds": seconds, "peak_mb": kibibytes * 1024.0 / 1e6}))
}
