//! What this machine's kernel, and the daemon's user, can do for a Pod.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use regatta_model::keys;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Machine {
    /// The daemon's user and group.
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// Whether a process can have a mount namespace of its own.
    pub(crate) has_namespaces: bool,
    pub(crate) has_landlock: bool,
    pub(crate) limits_cpu: bool,
    #[serde(skip)]
    pub(crate) mapped_images: BTreeSet<String>,
}

impl Machine {
    /// A machine that can do all that any can.
    pub fn ideal() -> Self {
        Self { has_namespaces: true, has_landlock: true, limits_cpu: true, ..Self::default() }
    }

    pub fn isolation_warning(&self) -> Option<String> {
        (!self.has_namespaces && !self.has_landlock).then(|| {
            "Games are not isolated, and can read the data folder: this user may make no namespaces, and the kernel \
             has no Landlock"
                .into()
        })
    }

    /// Whether the container is a plain process. If not, it runs in its image.
    pub(crate) fn is_local(&self, pod: &Pod, container: &Container) -> bool {
        let image = container.image.as_deref().unwrap_or_default();
        image == keys::LOCAL_IMAGE
            || self.mapped_images.contains(image)
            || listed(pod, keys::LOCAL_IMAGES).any(|local| local == image)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.uid == 0
    }
}

/// The items of a comma-separated annotation.
pub(crate) fn listed<'a>(pod: &'a Pod, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let items = pod.annotations().get(annotation).into_iter().flat_map(|list| list.split(','));
    items.map(str::trim).filter(|item| !item.is_empty())
}
