//! How soon one server is Ready on one machine, as a process and as a container, and the memory that stands beside it.

mod bare;
mod daemon;
mod game;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use regatta_bench::Timing;
use serde_json::{Value, json};
use tokio::time::sleep;
use xtask::workspace;

use self::{bare::BareRuntime, daemon::Daemon, game::Game};

/// For the last server's end to be over before the next is timed.
const SETTLING: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The program to measure. Its demo game is the game in every case.
    regatta: PathBuf,
    /// Another `regatta`, on which a plain process is measured too.
    #[arg(long, value_name = "FILE")]
    earlier: Option<PathBuf>,
    /// How many starts to time in each case.
    #[arg(long, value_name = "N", default_value_t = 51)]
    starts: usize,
}

pub(crate) async fn run(options: Options) -> Result<Value> {
    // On the disk from which the daemons run their games.
    let folder = tempfile::tempdir_in(workspace::path("target"))?;
    let game = Game::pack(&options.regatta, folder.path())?;
    let bare = BareRuntime::start(&options.regatta, &game, folder.path())?;
    let current = Daemon::start(&options.regatta, &game, "18100-18199").await?;
    let earlier = match &options.earlier {
        Some(program) => Some(Daemon::start(program, &game, "18200-18299").await?),
        None => None,
    };
    let mut cases = vec![("process", &current, Game::as_process()), ("image", &current, game.as_container())];
    cases.extend(earlier.as_ref().map(|earlier| ("earlier_process", earlier, Game::as_process())));

    // The cases take turns, so that a busy moment of the machine slows all alike.
    let began = Instant::now();
    let mut times = BTreeMap::<_, Vec<_>>::new();
    for _ in 0..=options.starts {
        for (name, daemon, container) in &cases {
            sleep(SETTLING).await;
            times.entry(*name).or_default().push(daemon.time_start(container).await?);
        }
        sleep(SETTLING).await;
        times.entry("bare_runc").or_default().push(bare.time_start()?);
    }

    let mut figures = json!({});
    for (name, mut times) in times {
        // The first round pulls the image, and fills the page cache.
        let Timing { p50_ms, max_ms, .. } = Timing::of(times.split_off(1), began.elapsed());
        figures[name] = json!({"p50_ms": p50_ms, "max_ms": max_ms});
    }
    for (name, daemon, container) in &cases {
        let by_program = daemon.memory_beside_game(container).await?;
        figures[name]["pss_mb"] = by_program.values().sum::<f64>().into();
        figures[name]["pss_mb_by_program"] = json!(by_program);
    }
    for (name, baseline) in [("image", "bare_runc"), ("process", "earlier_process")] {
        let medians = figures[name]["p50_ms"].as_f64().zip(figures[baseline]["p50_ms"].as_f64());
        figures[name]["times_baseline"] = medians.map(|(median, baseline)| median / baseline).into();
    }
    Ok(figures)
}
