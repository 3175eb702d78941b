//! Starts a bound Pod: gathers what it needs, writes its launch, and spawns its supervisor.

use std::{collections::BTreeMap, fs, sync::Arc};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::ResourceExt;
use regatta_runtime::{Client, Error, Event, Key};
use regatta_sidecar::{Access, ApiUrl};

use super::{Shared, pods::SyncError, status};
use crate::{
    cgroup::Cgroup,
    folder::{API_CA, API_URL, PodFolder},
    launch::{self, Blocked, ContainerParts, Inputs, Launch, Review, Source, Sources},
    programs::Program,
    resources::Limits,
    supervisor_client::SupervisorClient,
};

impl Shared {
    pub(super) async fn start(
        self: &Arc<Self>,
        key: &Key,
        pod: &Pod,
        folder: &PodFolder,
        client: &Client,
    ) -> Result<(), SyncError> {
        let Review { unsupported, ignored } = launch::review(pod, &self.host.machine);
        if !unsupported.is_empty() {
            return Err(of_pod("Unsupported", format!("This machine cannot honour {}", unsupported.join(", "))).into());
        }
        let mut launch = self.prepare(key, pod, folder, client).await?;
        folder.create()?;
        if let Some(server) = pod.owner_references().iter().find(|owner| owner.kind == "GameServer") {
            folder.save_server_uid(&server.uid)?;
        }
        if pod.spec.as_ref().is_some_and(launch::has_sdk) {
            fs::write(folder.token_file(), (self.config.issue_token)(pod))?;
            launch.sdk = Some(Access {
                namespace: pod.namespace().unwrap_or_default(),
                name: pod.name_any(),
                url: ApiUrl::InFile(self.config.dir.join(API_URL)),
                ca_file: self.config.dir.join(API_CA),
                token_file: folder.token_file(),
            });
        }
        folder.save_launch(&launch)?;
        SupervisorClient::spawn_supervisor(folder, self.config.supervisor_subcommand)?;

        client.record(pod, Event::normal("Started", started_message(&launch)));
        if let Some(message) = status::ignored_message(&ignored) {
            self.warn(client, pod, Event::warning("FieldsIgnored", message));
        }
        Ok(())
    }

    async fn prepare(
        self: &Arc<Self>,
        key: &Key,
        pod: &Pod,
        folder: &PodFolder,
        client: &Client,
    ) -> Result<Launch, SyncError> {
        let machine = &self.host.machine;
        let pod = &*launch::without_ignored(pod);
        let spec = &mut pod.spec.clone().unwrap_or_default();
        let program = self.programs.of(pod).await?;
        if let Some(program) = &program {
            spec.containers.iter_mut().try_for_each(|container| program.use_archive(container))?;
        }
        let containers = launch::containers(spec).map(|(_, container)| container);
        let in_images: Vec<_> = containers.filter(|container| !machine.is_local(pod, container)).collect();
        let mut images = BTreeMap::new();
        let mut parts = None;
        if !in_images.is_empty() {
            images = self.images_of(key, pod, &in_images, client).await??;
            parts = Some(self.container_parts(pod).await.map_err(|message| of_pod("CreateContainerError", message))?);
        }

        let sources = &read_sources(key, pod, client).await?;
        let inputs = Inputs { pod, spec, host: &self.host, sources, images: &images, scratch: &folder.scratch() };
        let mut launch = Launch { parts, ..inputs.launch()? };
        for (position, process) in launch.processes.iter_mut().enumerate() {
            let own = program.as_ref().filter(|program| program.name == process.name && process.rootfs.is_none());
            process.kept = own.map(|program| program.kept.clone());
            if process.rootfs.is_some() || process.limits != Limits::default() {
                process.cgroup = Cgroup::at(&folder.container_id(position));
            }
        }
        Ok(launch)
    }

    async fn container_parts(&self, pod: &Pod) -> Result<ContainerParts, String> {
        Ok(ContainerParts {
            runc: Program::Runc.find()?,
            pasta: launch::has_own_network(pod, &self.host.machine).then(|| Program::Pasta.find()).transpose()?,
            user_namespace: self.userns.path().await?,
        })
    }
}

fn of_pod(reason: &'static str, message: String) -> Blocked {
    Blocked { container: String::new(), reason, message }
}

fn started_message(launch: &Launch) -> String {
    let what = if launch.parts.is_some() { "containers" } else { "local processes" };
    let port = launch.processes.iter().flat_map(|process| &process.variables).find(|variable| variable.name == "PORT");
    format!("Started as {what}{}", port.map(|port| format!(", with PORT={}", port.value)).unwrap_or_default())
}

async fn read_sources(key: &Key, pod: &Pod, client: &Client) -> Result<Sources, Error> {
    let mut sources = Sources::new();
    for source in launch::sources_of(pod) {
        let data = match &source {
            Source::ConfigMap(name) | Source::ConfigMapFiles(name) => {
                client.get_live::<ConfigMap>(&key.sibling(name)).await?.map(|map| {
                    let texts = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
                    let binary = map.binary_data.filter(|_| matches!(source, Source::ConfigMapFiles(_)));
                    texts.chain(binary.into_iter().flatten().map(|(key, bytes)| (key, bytes.0))).collect()
                })
            }
            Source::Secret(name) => client
                .get_live::<Secret>(&key.sibling(name))
                .await?
                .map(|secret| secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()),
        };
        sources.extend(data.map(|data| (source, data)));
    }
    Ok(sources)
}
