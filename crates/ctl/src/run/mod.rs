//! `regatta run`: a Fleet from a command line.

mod autoscaler;
mod build;
mod image;
mod manifest;
mod program;

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use clap::{Args, ValueEnum};
use regatta_model::pod_options;
use regatta_orchestrator::Goal;
use regatta_program::{Overrides, Program};

pub use self::program::utf8_path;
use self::{
    autoscaler::Autoscaler,
    build::Build,
    image::Image,
    manifest::{Game, Source},
    program::Command,
};
use crate::{
    Target, UsageError, apply, duration, formats,
    kinds::FLEET,
    local,
    output::{emit, note, say},
    rollout, scale,
};

const DEFAULT_REPLICAS: i64 = 3;

#[derive(Args)]
pub struct Run {
    /// The game and its arguments. It must listen on the port in the variable PORT, which an argument can name as '$(PORT)'. '$(REGATTA_SCRATCH_DIR)' is a folder of each server's own
    #[arg(value_name = "COMMAND", required_unless_present = "image", trailing_var_arg = true)]
    command: Vec<String>,

    /// The Fleet's name. Running it again with another build rolls that out [default: from the game's file]
    #[arg(long)]
    name: Option<String>,

    /// How many servers to keep [default: as many as before, or 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..), allow_negative_numbers = true)]
    replicas: Option<i32>,

    /// Add an autoscaler, which keeps enough servers for this share of requests to find one Ready, such as 99%
    #[arg(long, value_name = "PERCENT", conflicts_with = "replicas")]
    goal: Option<Goal>,

    /// With --goal: the most servers to keep, those in a match included
    #[arg(long, value_name = "N", default_value_t = 100, requires = "goal", conflicts_with = "replicas", value_parser = clap::value_parser!(i32).range(1..))]
    max_replicas: i32,

    /// For a game with no SDK: a server is Ready once its port is bound
    #[arg(long)]
    no_sdk: bool,

    /// With --no-sdk: a packet that the game must answer, or its server is not handed out
    #[arg(long, value_name = "HEX", requires = "no_sdk", value_parser = packet)]
    udp_probe: Option<String>,

    /// A variable for the game; may be repeated
    #[arg(short, long = "env", value_name = "NAME=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,

    /// What players speak
    #[arg(long, default_value = "udp")]
    protocol: Protocol,

    /// The container image that holds the game, or oci-archive:FILE or docker-archive:FILE. A cluster needs one
    #[arg(long)]
    image: Option<String>,

    /// The port that the game listens on within that container
    #[arg(long, value_name = "N", default_value_t = 7654, requires = "image", value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,

    /// A file or a folder that is part of the build too, so that an undo brings it back; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "image")]
    keep: Vec<PathBuf>,

    /// A file or a folder that is no part of the build, so that the game can write to it; may be repeated
    #[arg(long, value_name = "PATH", conflicts_with = "image")]
    live: Vec<PathBuf>,

    /// What is new in this build, for `rollout history`
    #[arg(long, value_name = "TEXT")]
    change_cause: Option<String>,

    /// Stop waiting for the servers after this long; 0s never does. The Fleet stays, and goes on trying
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    timeout: Duration,

    /// Print the manifest, and run and keep nothing
    #[arg(long)]
    print: bool,

    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Protocol {
    Udp,
    Tcp,
    Both,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

fn packet(hex: &str) -> Result<String, &'static str> {
    pod_options::packet(hex).map(|_| hex.into()).ok_or(pod_options::PACKET_RULE)
}

impl Run {
    /// Whether the game is for this machine, where no `regatta up` runs yet. It checks the game first.
    pub fn needs_daemon(&self) -> anyhow::Result<bool> {
        if self.print || self.target.is_named() {
            return Ok(false);
        }
        let selection = self.game()?.source.files().map(build::select).transpose()?;
        let is_for_cluster = selection.is_none() && Target::has_default_cluster();
        if is_for_cluster || local::running_here().is_some() {
            return Ok(false);
        }
        local::running_elsewhere().map_or(Ok(true), |hint| Err(anyhow!(hint)))
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let mut game = self.game()?;
        game.build = game.source.files().map(Build::of).transpose()?;
        let autoscaler = self.autoscaler();
        if self.print {
            let objects = [game.fleet()].into_iter().chain(autoscaler.map(|autoscaler| autoscaler.manifest(&game)));
            emit(objects.map(|object| formats::yaml(&object)).collect::<Result<Vec<_>, _>>()?.join("---\n"));
            return Ok(());
        }
        let session = self.target.connect()?;
        ensure!(
            game.build.is_none() || session.is_standalone().await?,
            "{} is a cluster, which cannot run this machine's files; push an image of the game to a registry, and pass its name as --image",
            session.title
        );
        session.announce();
        let path = session.path(&FLEET, &game.name)?;
        let before = session.find(&path).await?;
        if let Some(before) = &before {
            ensure!(
                manifest::is_managed(before),
                "Fleet {:?} came from a manifest, which this would overwrite; apply a new one, or pass another --name",
                game.name
            );
        }
        if autoscaler.is_some() {
            autoscaler::ensure_no_other(&session, &game.name).await?;
        }
        let drops_autoscaler = autoscaler.is_none() && autoscaler::exists(&session, &game.name).await?;
        game.replicas = match &before {
            // With none, the rollout would be over before the autoscaler has run.
            None => game.replicas.or(autoscaler.map(|autoscaler| autoscaler.buffer_size)),
            Some(_) if autoscaler.is_some() || drops_autoscaler => None,
            Some(before) => self.replicas.map(Into::into).or(before["spec"]["replicas"].as_i64()).or(Some(0)),
        };
        if let Some(build) = &game.build {
            note(&build.summary);
        }
        let mut outcome = apply::apply(&session, &path, &game.managed_fleet(before.as_ref())).await?.word;
        if let Some(patch) = before.and_then(|before| game.probe_removal(&before)) {
            session.merge(&path, &patch).await?;
            outcome = "configured";
        }
        say(format_args!("{} {outcome}", FLEET.tag(&game.name)));
        // Only now, since a Fleet that is refused must change nothing.
        if let Some(autoscaler) = autoscaler {
            autoscaler.apply(&session, &game).await?;
        } else if drops_autoscaler {
            autoscaler::delete(&session, &game.name).await?;
            if let Some(replicas) = self.replicas {
                say(scale::scale(&session, &game.name, replicas).await?);
            }
        }
        rollout::follow(&session, &game.name, Some(self.timeout)).await?;
        note(format_args!("`regatta allocate {}` takes a server.", game.name));
        Ok(())
    }

    fn autoscaler(&self) -> Option<Autoscaler> {
        let max_replicas = self.max_replicas.into();
        Some(Autoscaler { goal: self.goal?, buffer_size: DEFAULT_REPLICAS.min(max_replicas), max_replicas })
    }

    fn game(&self) -> anyhow::Result<Game> {
        let (source, stem) = match &self.image {
            Some(image) => {
                let Image { reference, stem, archive } = Image::find(image)?;
                let archive = archive.map(|file| Program {
                    command: Vec::new(),
                    working_dir: "/".into(),
                    overrides: Overrides { keep: vec![file], live: Vec::new() },
                });
                (Source::Image { image: reference, command: self.command.clone(), archive }, stem)
            }
            None => {
                let Command { words, stem } = Command::find(&self.command)?;
                let folder = env::current_dir().context("cannot tell the current folder")?;
                let overrides = Overrides {
                    keep: self.keep.iter().map(|path| build::kept_path(path)).collect::<Result<_, _>>()?,
                    live: self.live.iter().map(|path| build::live_path(path)).collect::<Result<_, _>>()?,
                };
                (Source::Local(Program { command: words, working_dir: utf8_path(&folder)?.into(), overrides }), stem)
            }
        };
        ensure!(
            self.udp_probe.is_none() || !matches!(self.protocol, Protocol::Tcp),
            UsageError::new("--udp-probe needs a UDP port; pass --protocol both, or leave it out")
        );
        Ok(Game {
            name: self.name.clone().unwrap_or_else(|| manifest::fleet_name(&stem)),
            namespace: self.target.namespace.clone(),
            replicas: self.goal.is_none().then(|| self.replicas.map_or(DEFAULT_REPLICAS, Into::into)),
            source,
            build: None,
            change_cause: self.change_cause.clone(),
            env: self.env.clone(),
            port: self.port,
            protocol: match self.protocol {
                Protocol::Udp => "UDP",
                Protocol::Tcp => "TCP",
                Protocol::Both => "TCPUDP",
            },
            has_sdk: !self.no_sdk,
            udp_probe: self.udp_probe.clone(),
        })
    }
}
