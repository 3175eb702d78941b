//! `regatta up`: the API, the orchestrator and the node agent in one process.

mod allocator;
pub(crate) mod api;
pub(crate) mod backup;
mod data_dir;
mod definitions;
mod demo;
pub(crate) mod down;
mod full_disk;
mod host_ip;
mod migration;
mod pod_review;
mod programs;
mod roles;
mod stop;

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, bail, ensure};
use regatta_allocator_service::Clusters;
use regatta_api::server::DEFAULT_RANGE;
use regatta_apiserver::ApiServer;
use regatta_node::{Agent, Machine};
use regatta_orchestrator::Settings;
use regatta_runtime::{Endpoints, Manager};
use tokio::net::TcpListener;
use tracing::{debug, warn};

pub(crate) use self::data_dir::remains;
use self::{
    api::{Backends, Services},
    data_dir::DataDir,
    full_disk::FullDiskRetry,
    stop::{Stop, StopMode},
};
use crate::{cli, demo_game, say, signals::Signals};

/// `game` is what `regatta run` wants started, once the rest is up.
pub(crate) async fn run(options: cli::Up, game: Option<regatta_ctl::Run>) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let images = images(&options)?;
    let machine = Machine::detect(images.keys().cloned());

    let backends = Backends::default();
    let mut full_disk = FullDiskRetry::new(&mut signals, &backends)?;
    let data = full_disk.retry(async || DataDir::open(options.data_dir.clone())).await?;
    // With other flags than they were started under, their address and their images would change.
    ensure!(
        game.is_none() || data.was_started_by_run() || data.running_pods().await?.is_empty(),
        "games of an earlier `regatta up` still run; start that again, with its flags, or stop them with \
         `regatta down`, and then repeat this command"
    );
    let server = full_disk.retry(async || api::start(&options, &machine, &data, &backends).await).await?;
    ensure_same_address(&options.address, &data, &server).await?;
    full_disk.retry(async || data.set_started_by_run(game.is_some())).await?;
    if let Err(error) = regatta_ctl::local::register(data.path()) {
        debug!(%error, "commands that are not given this data folder will not be able to name it");
    }
    full_disk.retry(async || data.write_kubeconfig(&server.kubeconfig())).await?;
    let (mut manager, agent) =
        full_disk.retry(async || start_agent(&options, &images, &machine, &data, &server).await).await?;
    let settings = Settings {
        port_ranges: [(DEFAULT_RANGE.into(), options.port_range.clone())].into(),
        records_routine_ends: true,
        ..Settings::default()
    };
    let allocator = regatta_orchestrator::install(&mut manager, settings);
    api::report_storage(&server, allocator.clone());
    if let Some(port) = options.metrics_port {
        let listener = TcpListener::bind((options.api_address, port)).await;
        let listener =
            listener.with_context(|| format!("cannot listen on port {port}; choose another with --metrics-port"))?;
        say(&format!("Metrics are at http://{}/metrics", listener.local_addr()?));
        manager.serve(Endpoints::new(listener));
    }
    if let Some(port) = options.allocator.allocator_port {
        let install = async || allocator::install(&mut manager, &options, port, &data, backends.clone()).await;
        say(&full_disk.retry(install).await?);
    }
    backends.serve(Services { clusters: Clusters::new(&mut manager, allocator), agent: agent.clone() });

    let welcome = async {
        say(&format!("Regatta is up at {}, with its data in {}.", server.url(), data.path().display()));
        let has_demo = options.demo
            && demo::show(server.client()).await.inspect_err(|error| warn!("the demo failed: {error:#}")).is_ok();
        let has_game = game.is_some();
        // It stays up after a failure, so that `regatta doctor` can be asked.
        if let Some(game) = game
            && let Err(error) = game.run().await
        {
            crate::report(&error);
        }
        say(&next_steps(&data, &options, has_demo, has_game));
        std::future::pending().await
    };
    let mut mode = StopMode::KeepRunning;
    let until_signal = async {
        let signal = tokio::select! {
            signal = signals.receive() => signal,
            never = welcome => never,
        };
        mode = StopMode::first(signal, options.keep_games);
        backends.stop_allocating();
    };
    // If the manager fails, the games stay: the next start adopts them.
    manager.run(until_signal).await?;

    let mut stop = Stop { data: &data, signals: &mut signals, ctrl_c_stops_games: !options.keep_games };
    let stopped = stop.run(mode, server.client()).await;
    server.shutdown().await;
    stopped.map(drop)
}

/// Under another address, the servers of running matches would turn Unhealthy.
async fn ensure_same_address(address: &cli::PublicAddress, data: &DataDir, server: &ApiServer) -> anyhow::Result<()> {
    let of_node = [address.to_string(), host_ip::of(address).to_string()];
    // As a rule nothing has changed, and no game need be asked.
    if regatta_node::registered_addresses(server.client())
        .await?
        .is_some_and(|old| old.iter().all(|it| of_node.contains(it)))
    {
        return Ok(());
    }
    let matches = stop::matches(server.client(), data.running_pods().await?).await?;
    let mut addresses = matches.iter().filter_map(|server| Some(&server.status.as_ref()?.address));
    match addresses.find(|old| !old.is_empty() && !of_node.contains(old)) {
        Some(old) => bail!("matches still run at {old}; pass --address {old}, or first stop them with `regatta down`"),
        None => Ok(()),
    }
}

async fn start_agent(
    options: &cli::Up,
    images: &BTreeMap<String, Vec<String>>,
    machine: &Machine,
    data: &DataDir,
    server: &ApiServer,
) -> anyhow::Result<(Manager, Agent)> {
    let mut manager = Manager::new(server.client());
    let node = regatta_node::Config {
        dir: data.node_dir()?,
        data_dir: data.path().into(),
        machine: machine.clone(),
        address: host_ip::of(&options.address),
        host_name: options.address.host_name().map(Into::into),
        port_range: options.port_range.clone(),
        images: images.clone(),
        supervisor_subcommand: cli::SUPERVISE,
        api_url: server.url(),
        api_ca_pem: server.ca_pem().into(),
        issue_token: api::sdk_tokens(server),
    };
    let agent = Agent::start(&mut manager, node).await?;
    Ok((manager, agent))
}

fn images(options: &cli::Up) -> anyhow::Result<BTreeMap<String, Vec<String>>> {
    let program = std::env::current_exe().context("cannot find this program's own file")?;
    let demo = (demo_game::IMAGE.into(), vec![regatta_ctl::utf8_path(&program)?, cli::DEMO_GAME.into()]);
    let mut mapped = BTreeMap::new();
    for (image, command) in &options.images {
        ensure!(mapped.insert(image.clone(), command.clone()).is_none(), "--image maps {image:?} twice");
    }
    Ok([demo].into_iter().chain(mapped).collect())
}

fn next_steps(data: &DataDir, options: &cli::Up, has_demo: bool, has_game: bool) -> String {
    let quoted = |path: &Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
    let mut steps = vec![format!("export KUBECONFIG={}", quoted(&data.kubeconfig()))];
    if has_demo {
        steps.extend([
            format!("regatta scale {} --replicas 5", demo::FLEET),
            format!("game=$(regatta allocate {})", demo::FLEET),
            r#"bash -c "echo EXIT >/dev/udp/${game%:*}/${game##*:}"    # ends that match"#.into(),
        ]);
    } else if !has_game {
        steps.push("regatta run -- ./my-game    # or: regatta apply -f fleet.yaml".into());
    }
    steps.extend(["regatta get servers".into(), "regatta dashboard".into()]);
    let on_exit =
        if options.keep_games { "leaves the games running" } else { "its games, once their matches are over" };
    format!("\nTry, in another terminal:\n\n  {}\n\nCtrl-C stops Regatta and {on_exit}.", steps.join("\n  "))
}
