//! The product and the autoscaler, as processes beside the control plane. They end with it.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Error, Result, anyhow};
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret, discovery::v1::EndpointSlice};
use kube::Api;
use serde_json::json;
use tempfile::TempDir;

use super::scenario::Speed;
use crate::product::SYSTEM_NAMESPACE;

/// Of the webhooks and the allocation API, in both products.
const HTTPS_PORT: u16 = 8081;
const AGONES_BATCH_WAIT: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_secs(1);

pub(super) struct Programs {
    client: kube::Client,
    /// For the logs, which outlast the run.
    folder: PathBuf,
    root: TempDir,
    running: Vec<(&'static str, Child)>,
}

impl Programs {
    pub(super) fn new(client: kube::Client) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("regatta-day-").tempdir()?.keep();
        eprintln!("The logs are in {}", folder.display());
        Ok(Self { client, folder, root: TempDir::new()?, running: Vec::new() })
    }

    pub(super) fn start(&mut self, name: &'static str, command: &mut Command) -> Result<()> {
        let log = File::create(self.folder.join(format!("{name}.log")))?;
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        self.running.push((name, child.with_context(|| format!("cannot start {}", command.get_program().display()))?));
        Ok(())
    }

    pub(super) async fn start_regatta(&mut self, program: &Path) -> Result<()> {
        let mut regatta = Command::new(program);
        regatta.args(["cluster", "--pod-name=regatta", "--kubeconfig"]).arg(kubeconfig()?);
        self.start("regatta", regatta.arg(format!("--https-port={HTTPS_PORT}")))?;
        self.join_service("regatta", "https").await
    }

    pub(super) async fn start_agones(&mut self, programs: &Path, speed: Speed) -> Result<()> {
        // Agones reads its certificate from `/certs` whatever its flags say, so it gets a root of its own.
        let root = self.root.path().to_owned();
        for folder in ["certs", "proc"] {
            fs::create_dir(root.join(folder))?;
        }
        for (name, content) in self.api::<Secret>().get("agones-cert").await?.data.unwrap_or_default() {
            fs::write(root.join("certs").join(name), content.0)?;
        }
        fs::copy(kubeconfig()?, root.join("kubeconfig"))?;
        for name in ["controller", "extensions"] {
            let program = programs.join(name);
            fs::copy(&program, root.join(name)).with_context(|| format!("cannot copy {}", program.display()))?;
            let mut part = Command::new("unshare");
            part.args(["--mount-proc", "--root"]).arg(&root).arg(format!("/{name}"));
            part.args(["--cloud-product=generic", "--kubeconfig=/kubeconfig"]);
            part.envs(self.variables_of(&format!("agones-{name}")).await?).env_remove("LOG_DIR");
            // The controller's own port is fixed at 8080, which is the other's default.
            part.envs([("HTTP_PORT", "8090"), ("LEADER_ELECTION", "false")]);
            self.start(name, part.env("ALLOCATION_BATCH_WAIT_TIME", speed.text(AGONES_BATCH_WAIT)))?;
        }
        self.join_service("agones-controller-service", "webhooks").await
    }

    pub(super) async fn first_exit(&mut self) -> Error {
        loop {
            for (name, child) in &mut self.running {
                if let Ok(Some(status)) = child.try_wait() {
                    return anyhow!("the {name} ended ({status}); see its log in {}", self.folder.display());
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Those that the chart gives as plain values.
    async fn variables_of(&self, deployment: &str) -> Result<Vec<(String, String)>> {
        let pod = self.api::<Deployment>().get(deployment).await?.spec.template.spec;
        let variables = pod.into_iter().flat_map(|pod| pod.containers).flat_map(|it| it.env.unwrap_or_default());
        Ok(variables.filter_map(|variable| Some((variable.name, variable.value?))).collect())
    }

    async fn join_service(&self, service: &str, port: &str) -> Result<()> {
        let config = kube::Config::infer().await?;
        let slice = serde_json::from_value(json!({
            "metadata": {"name": "lab", "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "endpoints": [{"addresses": [config.cluster_url.host()], "conditions": {"ready": true}}],
            "ports": [{"name": port, "port": HTTPS_PORT}],
        }))?;
        self.api::<EndpointSlice>().create(&Default::default(), &slice).await?;
        Ok(())
    }

    fn api<K: kube::Resource<Scope = k8s_openapi::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), SYSTEM_NAMESPACE)
    }
}

pub(super) fn kubeconfig() -> Result<String> {
    env::var("KUBECONFIG").context("KUBECONFIG is not set")
}
