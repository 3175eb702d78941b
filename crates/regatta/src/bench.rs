//! `regatta bench`: from flags to a run that is bounded in time, and cleans up.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, builder::RangedU64ValueParser};
use kube::ResourceExt;
use regatta_api::Fleet;
use regatta_bench::{Bench, Grpc, MIN_SERVERS};
use regatta_ctl::{Target, duration, kubeconfig};
use regatta_tls::Pair;
use tokio::time::timeout;

use crate::{say, signals::Signals};

const MAX_SERVERS: u64 = 100_000;

#[derive(Args)]
pub(crate) struct Options {
    /// A manifest with a Fleet. The benchmark's own Fleet gets its servers, without their labels. Their Pods keep theirs
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,

    /// How many servers to start. The later phases add those that they lack
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = RangedU64ValueParser::<usize>::new().range(MIN_SERVERS as u64..=MAX_SERVERS))]
    servers: usize,

    /// Also measure that cluster's allocator service, over gRPC with TLS
    #[arg(long, value_name = "HOST:PORT", requires = "allocator_certificates")]
    allocator: Option<String>,

    /// A folder with the service's ca.crt, and with client.crt and client.key if it asks for them
    #[arg(long, value_name = "DIR", requires = "allocator")]
    allocator_certificates: Option<PathBuf>,

    /// Give up after this long. Cleaning up may take as long again
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration)]
    timeout: Duration,

    /// Also write the results to this file, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(options: Options) -> Result<()> {
    let mut signals = Signals::listen()?;
    let model = fleet_in(&options.file)?;
    let (config, cluster) = options.target.config()?;
    let grpc = match options.allocator.as_deref().zip(options.allocator_certificates.as_deref()) {
        Some((address, folder)) => Some(connect(address, folder).await?),
        None => None,
    };
    let namespace = options.target.namespace.or(model.namespace()).unwrap_or(config.default_namespace.clone());
    let mut bench = Bench::new(kubeconfig::client(config)?, &namespace, model, options.servers);
    let fleet = format!("{namespace}/{}", bench.fleet_name());
    say(&format!("Measuring {cluster} with the Fleet {fleet}"));

    let phases = async {
        bench.start().await?;
        bench.steady(grpc.as_ref()).await?;
        bench.bursts(grpc.as_ref()).await?;
        bench.joins().await
    };
    let measured = within(options.timeout, &mut signals, phases).await;
    let report = bench.report();
    say(&report.to_string());
    let json = format!("{:#}\n", serde_json::json!(report));
    let save = |file: PathBuf| fs::write(&file, json).with_context(|| format!("cannot write {}", file.display()));
    let saved = options.json.map_or(Ok(()), save);

    say(&format!("Deleting the Fleet {fleet}"));
    let cleaned = within(options.timeout, &mut signals, bench.clean_up()).await;
    let cleaned = cleaned.with_context(|| format!("the Fleet {fleet} or its servers may be left"));
    let outcomes = [measured, saved, report.verify(), cleaned].into_iter();
    let failures: Vec<_> = outcomes.filter_map(Result::err).map(|error| format!("{error:#}")).collect();
    ensure!(failures.is_empty(), failures.join("; "));
    Ok(())
}

async fn within(limit: Duration, signals: &mut Signals, work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::select! {
        outcome = timeout(limit, work) => outcome.map_err(|_| anyhow!("it took longer than the --timeout of {limit:?}"))?,
        () = signals.next() => bail!("interrupted"),
    }
}

fn fleet_in(file: &Path) -> Result<Fleet> {
    let documents = regatta_manifest::read_file(file)?;
    let fleet = documents.iter().find(|document| document.value()["kind"] == "Fleet");
    Ok(fleet.with_context(|| format!("{} has no Fleet", file.display()))?.decode()?)
}

async fn connect(address: &str, folder: &Path) -> Result<Grpc> {
    let read =
        |name| fs::read(folder.join(name)).with_context(|| format!("cannot read {}", folder.join(name).display()));
    let identity = match folder.join("client.crt").exists() {
        true => Some(Pair { certificate: read("client.crt")?, key: read("client.key")? }),
        false => None,
    };
    Grpc::check(address, &read("ca.crt")?, identity.as_ref()).await
}
