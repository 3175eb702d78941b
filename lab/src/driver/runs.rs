//! Sets a product up, and has it measured.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use xtask::{
    cluster::{self, Cluster},
    command,
    images::{self, binary},
    workspace,
};

use crate::product::{Product, SYSTEM_NAMESPACE};

/// Fixed, so that an experiment need not look it up.
const ALLOCATOR_IP: &str = "10.96.0.77";
const SERVERS: &str = "2000";
/// Enough for a burst of 1,000.
const STANDALONE_SERVERS: &str = "2000";
const STANDALONE_PORTS: &str = "20000-23000";
const BROWSER_TESTS: &str = "crates/regatta/tests/dashboard";

pub(super) struct Rig {
    images: images::Built,
    regatta: PathBuf,
    lab: PathBuf,
    agones: Option<PathBuf>,
}

impl Rig {
    pub(super) fn build(agones: Option<&Path>) -> Result<Self> {
        let agones =
            agones.map(|folder| fs::canonicalize(folder).with_context(|| format!("cannot find {}", folder.display())));
        Ok(Self {
            agones: agones.transpose()?,
            images: images::build(None, false, images::Profile::Release)?,
            regatta: binary::ORCHESTRATOR.compile()?,
            lab: env::current_exe()?,
        })
    }

    pub(super) fn everything(&self, product: Product) -> Result<Value> {
        let cluster = self.install(product)?;
        let lab = |arguments: &[&str]| figures_of(cluster.command(&self.lab).args(arguments));
        let sidecars = lab(&["sidecars", &self.images.orchestrator])?;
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
        figures_of(cluster.command(&self.lab).args(["claims", &self.images.orchestrator]))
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

    pub(super) fn standalone(&self) -> Result<Value> {
        self.with_daemon(|data, allocator| {
            let file = data.join("results.json");
            let mut bench = workspace::command(&self.regatta);
            bench.args(["bench", "--file=lab/fleet.yaml", "--servers", STANDALONE_SERVERS, "--allocator", allocator]);
            bench.arg("--allocator-certificates").arg(data.join("allocator"));
            command::run(bench.arg("--kubeconfig").arg(data.join("kubeconfig")).arg("--json").arg(&file))?;
            Ok(serde_json::from_slice(&workspace::read(&file)?)?)
        })
    }

    pub(super) fn seats(&self) -> Result<Value> {
        self.with_daemon(|data, _| {
            figures_of(
                Command::new(&self.lab).args(["seats", "regatta-demo"]).env("KUBECONFIG", data.join("kubeconfig")),
            )
        })
    }

    pub(super) fn goals(&self) -> Result<Value> {
        let ramp = self.with_daemon(|data, _| {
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

    /// `measure` gets the data folder of a new `regatta up`, and the address of its allocator service.
    fn with_daemon(&self, measure: impl FnOnce(&Path, &str) -> Result<Value>) -> Result<Value> {
        cluster::stop()?;
        // Not in the temporary folder, which may be in memory: commits must reach a disk.
        let data = tempfile::tempdir_in(workspace::path("target"))?;
        let mut up = Command::new(&self.regatta);
        up.args(["up", "--api-port=0", "--allocator-port=0", "--port-range", STANDALONE_PORTS, "--data-dir"])
            .arg(data.path());
        let mut daemon = up.stdout(Stdio::piped()).spawn()?;
        let mut lines =
            BufReader::new(daemon.stdout.take().context("the daemon has no output")?).lines().map_while(Result::ok);
        let address = lines.find_map(|line| {
            Some(line.split_once("allocator service is at https://")?.1.split(' ').next()?.to_owned())
        });

        let measured = address.context("the daemon did not start").and_then(|address| measure(data.path(), &address));
        // A benchmark that was cut short leaves Allocated servers.
        command::read(workspace::command(&self.regatta).args(["down", "--now", "--data-dir"]).arg(data.path()))?;
        daemon.wait()?;
        measured
    }

    /// On a new cluster, so that no run inherits another's objects or etcd's history. Each part has one replica.
    fn install(&self, product: Product) -> Result<Cluster> {
        let mut archives = self.images.archives.clone();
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
