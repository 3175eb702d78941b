//! Sets a product up, and has it measured.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::{
    cluster::{self, Cluster},
    command,
    images::{self, binary},
    workspace,
};

use super::results::{CURRENT, EARLIER};
use crate::{
    product::{Product, SYSTEM_NAMESPACE},
    up::{GAME_PORTS, Up},
};

/// Fixed, so that an experiment need not look it up.
const ALLOCATOR_IP: &str = "10.96.0.77";
const SERVERS: &str = "2000";
const MACHINE_EXPERIMENTS: [&str; 6] = ["writes", "allocations", "restart", "wake", "joins", "queue"];
/// Where `xtask/cluster` installs etcd, unless `REGATTA_TOOLS` says otherwise.
const TOOLS: &str = "/var/tmp/regatta-tools";
const BROWSER_TESTS: &str = "crates/regatta/tests/dashboard";

pub(super) struct Rig {
    /// Only for the parts that run on a cluster.
    images: Option<images::Built>,
    regatta: PathBuf,
    lab: PathBuf,
    agones: Option<PathBuf>,
}

impl Rig {
    pub(super) fn build(agones: Option<&Path>, regatta: Option<&Path>, needs_images: bool) -> Result<Self> {
        let find = |path: &Path| fs::canonicalize(path).with_context(|| format!("cannot find {}", path.display()));
        Ok(Self {
            agones: agones.map(find).transpose()?,
            images: needs_images.then(|| images::build(None, false, images::Profile::Release)).transpose()?,
            regatta: regatta.map_or_else(|| binary::ORCHESTRATOR.compile(), find)?,
            lab: env::current_exe()?,
        })
    }

    pub(super) fn everything(&self, product: Product) -> Result<Value> {
        let cluster = self.install(product)?;
        let lab = |arguments: &[&str]| figures_of(cluster.command(&self.lab).args(arguments));
        let sidecars = lab(&["sidecars", &self.images()?.orchestrator])?;
        let allocator = format!("--allocator={ALLOCATOR_IP}:443");
        let mut scale = vec!["scale", product.name(), SERVERS];
        scale.extend((product == Product::Regatta).then_some(&*allocator));
        let mut figures = lab(&scale)?;
        figures["sidecar"] = sidecars;
        Ok(figures)
    }

    pub(super) fn start_of(&self, servers: &str) -> Result<Value> {
        let cluster = self.install(Product::Regatta)?;
        figures_of(cluster.command(&self.lab).args(["scale", "regatta", servers, "--brief"]))
    }

    pub(super) fn claims(&self) -> Result<Value> {
        let cluster = self.install(Product::Regatta)?;
        figures_of(cluster.command(&self.lab).args(["claims", &self.images()?.orchestrator]))
    }

    pub(super) fn alone(&self, experiment: &str) -> Result<Value> {
        cluster::stop()?;
        figures_of(Command::new(&self.lab).args(experiment.split(' ')))
    }

    pub(super) fn single_starts(&self, earlier: Option<&Path>) -> Result<Value> {
        cluster::stop()?;
        let mut lab = Command::new(&self.lab);
        lab.arg("start").arg(&self.regatta);
        if let Some(earlier) = earlier {
            lab.arg("--earlier").arg(earlier);
        }
        figures_of(&mut lab)
    }

    /// The figures of this build and of the earlier one. They take turns, and each round another goes first.
    pub(super) fn machine(&self, earlier: Option<&Path>, round: usize) -> Result<Vec<(&'static str, Value)>> {
        cluster::stop()?;
        let etcd = PathBuf::from(env::var_os("REGATTA_TOOLS").unwrap_or(TOOLS.into())).join("bin/etcd");
        let mut builds = vec![(CURRENT, self.regatta.as_path(), json!({}))];
        builds.extend(earlier.map(|program| (EARLIER, program, json!({}))));
        if round % 2 == 1 {
            builds.reverse();
        }
        for experiment in MACHINE_EXPERIMENTS {
            for (run, program, figures) in &mut builds {
                let mut lab = Command::new(&self.lab);
                lab.arg(experiment).arg(program);
                if experiment == "writes" {
                    lab.arg("--etcd").arg(&etcd);
                }
                figures[experiment] = figures_of(&mut lab)?;
                eprintln!("{run} {experiment}: {}", figures[experiment]);
            }
        }
        Ok(builds.into_iter().map(|(run, _, figures)| (run, figures)).collect())
    }

    pub(super) fn seats(&self) -> Result<Value> {
        self.with_daemon(|data| {
            figures_of(
                Command::new(&self.lab).args(["seats", "regatta-demo"]).env("KUBECONFIG", data.join("kubeconfig")),
            )
        })
    }

    pub(super) fn goals(&self) -> Result<Value> {
        let ramp = self.with_daemon(|data| {
            figures_of(
                Command::new(&self.lab).arg("ramp").arg(&self.regatta).env("KUBECONFIG", data.join("kubeconfig")),
            )
        })?;
        let week = figures_of(Command::new(&self.lab).arg("week").arg(&self.regatta))?;
        Ok(json!({"hindsight": self.alone("hindsight")?, "ramp": ramp, "week": week}))
    }

    /// The script shares its browsers and its daemon with the dashboard's tests.
    pub(super) fn dashboard(&self) -> Result<Value> {
        cluster::stop()?;
        command::read(workspace::command("npm").args(["ci", "--no-audit", "--no-fund", "--prefix", BROWSER_TESTS]))?;
        figures_of(workspace::command("node").arg("lab/dashboard.mjs").env("REGATTA_BINARY", &self.regatta))
    }

    /// `measure` gets the data folder of a new `regatta up`.
    fn with_daemon(&self, measure: impl FnOnce(&Path) -> Result<Value>) -> Result<Value> {
        cluster::stop()?;
        let up = Up::start(&self.regatta, &[GAME_PORTS])?;
        measure(&up.data())
    }

    fn images(&self) -> Result<&images::Built> {
        self.images.as_ref().context("the images were not built")
    }

    /// On a new cluster, so that no run inherits another's objects or etcd's history. Each part has one replica.
    fn install(&self, product: Product) -> Result<Cluster> {
        let mut archives = self.images()?.archives.clone();
        let mut chart = workspace::path("charts/regatta");
        let mut values =
            vec!["ping.install=false".to_owned(), "image.sdk.cpuRequest=1m".into(), "controller.replicas=1".into()];
        values.extend(["clusterIP", "loadBalancerIP"].map(|field| format!("allocator.service.{field}={ALLOCATOR_IP}")));
        if product == Product::Agones {
            let agones = self.agones.as_ref().context("pass --agones")?;
            chart = agones.join("chart");
            archives.extend(fs::read_dir(agones.join("images"))?.flatten().map(|archive| archive.path()));
            // With any other product, it would ask a cloud's metadata address.
            values.extend(["cloudProduct=generic", "extensions.replicas=1", "allocator.replicas=1"].map(String::from));
        }

        let cluster = Cluster::start(&archives)?;
        let mut helm = cluster.command("helm");
        helm.args(["install", "bench", "-n", SYSTEM_NAMESPACE, "--create-namespace", "--server-side=false"]).arg(chart);
        command::read(helm.args(values.iter().map(|value| format!("--set=agones.{value}"))))?;
        for objects in ["deployments --all", "apiservice/v1.allocation.agones.dev"] {
            let wait = ["wait", "-n", SYSTEM_NAMESPACE, "--for=condition=Available", "--timeout=5m"];
            command::read(cluster.command("kubectl").args(wait).args(objects.split(' ')))?;
        }
        Ok(cluster)
    }
}

fn figures_of(lab: &mut Command) -> Result<Value> {
    let figures: Value = serde_json::from_str(&command::read(lab)?)?;
    ensure!(figures.is_object(), "the experiment printed no figures");
    Ok(figures)
}
