//! `regatta replay`: what autoscalers would have made of recorded demand.

mod autoscalers;
mod chart;
mod demand;
mod report;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::{ArgAction, ArgGroup, Args};
use regatta_api::autoscaler::{Policy, PolicyType};
use regatta_orchestrator::replay::{Game, Trace, replay};

use self::{
    demand::TimeOptions,
    report::{Figures, Report},
};
use crate::{
    Target,
    demand::{Recorded, recorded},
    formats::Format,
    output::{emit, warn},
    session::Session,
};

const MAX_DURATION: Duration = Duration::from_hours(1);
/// A time before 2001 counts from the start of a recording, and is no date.
const FIRST_DATED_SECOND: i64 = 1_000_000_000;

#[derive(Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub struct Replay {
    /// A CSV with a row for each request and the columns `time` and `length`, or - for standard input
    #[arg(long, value_name = "FILE", group = "source", requires = "load_time")]
    demand: Option<PathBuf>,

    /// Replay the demand that the installation has recorded for this Fleet
    #[arg(long, value_name = "NAME", group = "source")]
    fleet: Option<String>,

    /// A manifest with autoscalers, a folder of them, or - for standard input; may be repeated
    #[arg(short, long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    /// How long a new server takes to turn Ready, such as 30s [default with --fleet: as measured]
    #[arg(long, value_name = "DURATION", value_parser = load_time)]
    load_time: Option<Duration>,

    /// How long a request waits for a server before it is refused; 0s for a matchmaker that does not wait
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = bounded_duration)]
    max_wait: Duration,

    /// Servers go back to Ready after a match [default: false, or with --fleet as recorded]
    #[arg(long, value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    reuse: Option<bool>,

    /// What a server costs for an hour, in any currency
    #[arg(long, value_name = "AMOUNT", value_parser = price, allow_negative_numbers = true)]
    price: Option<f64>,

    #[command(flatten)]
    times: TimeOptions,

    /// Print the figures for a script
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    target: Target,
}

fn bounded_duration(text: &str) -> Result<Duration, &'static str> {
    Some(crate::duration(text)?).filter(|duration| *duration <= MAX_DURATION).ok_or("must be at most 1h")
}

fn load_time(text: &str) -> Result<Duration, &'static str> {
    Some(bounded_duration(text)?).filter(|duration| !duration.is_zero()).ok_or("must be more than 0s")
}

fn price(text: &str) -> Result<f64, &'static str> {
    let price = text.parse().ok().filter(|price: &f64| price.is_finite() && price.is_sign_positive());
    price.ok_or("expected a number with no currency, such as 0.05")
}

impl Replay {
    /// Checks the manifests on `scratch`, an empty API with Regatta's rules, as `apply` would on a real one.
    pub async fn run(self, scratch: kube::Client) -> anyhow::Result<()> {
        let stdin_readers = self.files.iter().chain(&self.demand).filter(|file| *file == Path::new("-"));
        ensure!(stdin_readers.count() <= 1, "only one file can be standard input");
        let candidates = autoscalers::read(&self.files, &Session::new(scratch, "Regatta".into())).await?;
        let (trace, game) = self.trace_and_game().await?;

        let mut figures = Vec::new();
        for candidate in candidates {
            if trace.start.as_second() < FIRST_DATED_SECOND && has_schedule(&candidate.autoscaler.spec.policy) {
                let cause = format!("the demand has no dates, so Schedules take its start for {}", trace.start);
                warn(candidate.document.refuse(cause));
            }
            let outcome = replay(&candidate.autoscaler, &trace, game);
            figures.push(Figures::new(candidate.label, outcome.map_err(|why| candidate.document.refuse(why))?));
        }

        let report = Report { trace: &trace, game, price: self.price, figures: &figures };
        emit(match self.output {
            Some(format) => format.render(&report.json())?,
            None => {
                let parts = [report.heading(), report.table()].into_iter().chain(chart::draw(trace.start, &figures));
                Vec::from_iter(parts).join("\n")
            }
        });
        Ok(())
    }

    async fn trace_and_game(&self) -> anyhow::Result<(Trace, Game)> {
        let Recorded { trace, load_time, is_reused } = match &self.demand {
            Some(file) => Recorded { trace: demand::read(file, &self.times)?, load_time: None, is_reused: false },
            None => recorded(&self.target.connect()?, self.fleet.as_deref().unwrap_or_default()).await?,
        };
        let load_time = self.load_time.or(load_time).context("no load time has been measured yet; pass --load-time")?;
        Ok((trace, Game { load_time, max_wait: self.max_wait, is_reused: self.reuse.unwrap_or(is_reused) }))
    }
}

fn has_schedule(policy: &Policy) -> bool {
    policy.kind == PolicyType::Schedule || policy.chain.iter().flatten().any(|entry| entry.kind == PolicyType::Schedule)
}
