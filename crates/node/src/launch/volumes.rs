//! A Pod's volumes, and where each container mounts them.

use std::{
    collections::BTreeSet,
    path::{Component, Path, PathBuf},
};

use k8s_openapi::{
    ByteString,
    api::core::v1::{
        self as core, ConfigMapProjection, Container, DownwardAPIProjection, DownwardAPIVolumeFile, KeyToPath, PodSpec,
        SecretProjection, VolumeMount, VolumeProjection,
    },
};
use kube::ResourceExt;
use regatta_conventions::{names, quantity};
use serde::{Deserialize, Serialize};

use super::{Inputs, Source, containers, sources::Reference};

/// Where a container that runs in its image finds the Pod's scratch folder.
pub(crate) const IMAGE_SCRATCH: &str = "/run/regatta/scratch";
/// The orchestrator mounts an empty folder here, to hide a token that no Pod gets on one machine.
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const DEFAULT_MODE: i32 = 0o644;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Volume {
    Empty {
        name: String,
        is_in_memory: bool,
        max_bytes: Option<u64>,
    },
    /// From ConfigMaps, Secrets and the downward API.
    Files(Vec<File>),
    HostPath {
        path: PathBuf,
        expected: HostPathType,
    },
    Claim(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct File {
    /// It is relative, and has no `..`.
    pub(crate) path: PathBuf,
    pub(crate) content: ByteString,
    pub(crate) mode: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum HostPathType {
    /// Anything. A missing path becomes a folder, as under containerd.
    #[serde(rename = "")]
    Any,
    DirectoryOrCreate,
    Directory,
    FileOrCreate,
    File,
    Socket,
    CharDevice,
    BlockDevice,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mount {
    /// Its position among the launch's volumes.
    pub(crate) volume: usize,
    /// With `$(VAR)` still in it.
    pub(crate) sub_path: String,
    pub(crate) target: PathBuf,
    pub(crate) is_read_only: bool,
}

impl Inputs<'_> {
    pub(super) fn volumes(&self) -> Result<Vec<Volume>, String> {
        let prepare =
            |volume: &core::Volume| self.volume(volume).map_err(|why| format!("Volume {}: {why}", volume.name));
        mounted(self.spec).map(prepare).collect()
    }

    fn volume(&self, volume: &core::Volume) -> Result<Volume, String> {
        if let Some((projections, mode)) = projections(volume) {
            let files = projections.iter().map(|projection| self.files(projection, mode.unwrap_or(DEFAULT_MODE)));
            return Ok(Volume::Files(files.collect::<Result<Vec<_>, _>>()?.concat()));
        }
        if let Some(host) = &volume.host_path {
            let kind = host.type_.clone().unwrap_or_default();
            let expected = serde_json::from_value(kind.as_str().into()).map_err(|_| format!("{kind:?} is no type"))?;
            if !host.path.starts_with('/') {
                return Err(format!("the path {:?} must start with /", host.path));
            }
            return Ok(Volume::HostPath { path: host.path.clone().into(), expected });
        }
        if let Some(claim) = &volume.persistent_volume_claim {
            let name = &claim.claim_name;
            names::check_dns_subdomain(name).map_err(|_| format!("{name:?} is no name of a claim"))?;
            return Ok(Volume::Claim(self.host.claims_dir.join(self.pod.namespace().unwrap_or_default()).join(name)));
        }
        // As on Kubernetes, a volume with no source is an empty folder.
        let empty = volume.empty_dir.clone().unwrap_or_default();
        let max_bytes = empty.size_limit.and_then(|size| u64::try_from(quantity::nanos(&size.0)? / 1_000_000_000).ok());
        Ok(Volume::Empty {
            name: volume.name.clone(),
            is_in_memory: empty.medium.as_deref() == Some("Memory"),
            max_bytes: max_bytes.filter(|bytes| *bytes > 0),
        })
    }

    fn files(&self, projection: &VolumeProjection, mode: i32) -> Result<Vec<File>, String> {
        let Some((reference, items)) = source(projection) else {
            let items = projection.downward_api.iter().flat_map(|downward| downward.items.iter().flatten());
            let of_item = |item: &DownwardAPIVolumeFile| {
                file(&item.path, self.downward(item)?.as_bytes(), item.mode.unwrap_or(mode))
            };
            return items.map(of_item).collect();
        };
        if items.is_empty() {
            let data = reference.data(self.sources)?.into_iter().flatten();
            return data.map(|(key, content)| file(key, content, mode)).collect();
        }
        let mut files = Vec::new();
        for item in items {
            if let Some(content) = reference.value(self.sources, &item.key)? {
                files.push(file(&item.path, content, item.mode.unwrap_or(mode))?);
            }
        }
        Ok(files)
    }

    fn downward(&self, item: &DownwardAPIVolumeFile) -> Result<String, String> {
        match (&item.field_ref, &item.resource_field_ref) {
            (Some(field), _) => self.field(&field.field_path),
            (None, Some(selector)) => self.resource_field(selector, ""),
            (None, None) => Err(format!("the item {:?} refers to no field", item.path)),
        }
    }

    /// Outer mounts come first, so that they cover no inner one.
    pub(super) fn mounts(&self, container: &Container) -> Result<Vec<Mount>, String> {
        let volumes: Vec<_> = mounted(self.spec).collect();
        let mut mounts = Vec::new();
        for mount in mounts_of(container) {
            let position = volumes.iter().position(|volume| volume.name == mount.name).ok_or_else(|| {
                format!("Container {} mounts the volume {:?}, which the Pod does not have", container.name, mount.name)
            })?;
            let volume = volumes[position];
            let is_read_only_claim = volume.persistent_volume_claim.as_ref().and_then(|claim| claim.read_only);
            let sub_path = mount.sub_path.as_ref().filter(|path| !path.is_empty()).map(|path| path.replace('$', "$$"));
            mounts.push(Mount {
                volume: position,
                sub_path: sub_path.or(mount.sub_path_expr.clone()).unwrap_or_default(),
                target: Path::new("/").join(&mount.mount_path).components().collect(),
                is_read_only: [mount.read_only, is_read_only_claim].contains(&Some(true))
                    || projections(volume).is_some(),
            });
        }
        mounts.sort_by_key(|mount| mount.target.components().count());
        Ok(mounts)
    }
}

pub(super) fn mounts_of(container: &Container) -> impl Iterator<Item = &VolumeMount> {
    container.volume_mounts.iter().flatten().filter(|mount| mount.mount_path != TOKEN_PATH)
}

/// The volumes that any container mounts.
pub(super) fn mounted(spec: &PodSpec) -> impl Iterator<Item = &core::Volume> {
    let mounts = containers(spec).flat_map(|(_, container)| mounts_of(container));
    let names: BTreeSet<_> = mounts.map(|mount| &mount.name).collect();
    spec.volumes.iter().flatten().filter(move |volume| names.contains(&volume.name))
}

pub(super) fn references(spec: &PodSpec) -> Vec<Reference> {
    let all = mounted(spec).filter_map(projections).flat_map(|(projections, _)| projections);
    all.filter_map(|projection| source(&projection).map(|(reference, _)| reference)).collect()
}

/// Any volume of files as a projected one, with its default mode.
fn projections(volume: &core::Volume) -> Option<(Vec<VolumeProjection>, Option<i32>)> {
    let mut only = VolumeProjection::default();
    let mode = if let Some(map) = volume.config_map.clone() {
        only.config_map = Some(ConfigMapProjection { name: map.name, items: map.items, optional: map.optional });
        map.default_mode
    } else if let Some(secret) = volume.secret.clone() {
        let name = secret.secret_name.unwrap_or_default();
        only.secret = Some(SecretProjection { name, items: secret.items, optional: secret.optional });
        secret.default_mode
    } else if let Some(downward) = volume.downward_api.clone() {
        only.downward_api = Some(DownwardAPIProjection { items: downward.items });
        downward.default_mode
    } else {
        let projected = volume.projected.clone()?;
        return Some((projected.sources.unwrap_or_default(), projected.default_mode));
    };
    Some((vec![only], mode))
}

/// With the keys to take. None means all.
fn source(projection: &VolumeProjection) -> Option<(Reference, &[KeyToPath])> {
    let (reference, items) = match (&projection.config_map, &projection.secret) {
        (Some(map), _) => (Reference::new(Source::ConfigMapFiles, &map.name, map.optional), &map.items),
        (None, Some(secret)) => (Reference::new(Source::Secret, &secret.name, secret.optional), &secret.items),
        (None, None) => return None,
    };
    Some((reference, items.as_deref().unwrap_or_default()))
}

fn file(path: &str, content: &[u8], mode: i32) -> Result<File, String> {
    let stays_inside =
        Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    if path.is_empty() || !stays_inside {
        return Err(format!("the path {path:?} must be relative, and have no `..`"));
    }
    Ok(File { path: path.into(), content: ByteString(content.to_vec()), mode: mode.cast_unsigned() & 0o777 })
}
