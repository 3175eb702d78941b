//! Gets a Pod its images, and tells it how their pulls are going.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::{Container, Pod};
use regatta_runtime::{Client, Error, Key};

use super::Shared;
use crate::{images::Image, launch::Blocked};

impl Shared {
    /// The image of each container, by the container's name. It never waits for a pull, whose end wakes the Pod.
    pub(super) async fn images_of(
        self: &Arc<Self>,
        _key: &Key,
        _pod: &Pod,
        containers: &[&Container],
        _client: &Client,
    ) -> Result<Result<BTreeMap<String, Image>, Blocked>, Error> {
        let Some(container) = containers.first() else { return Ok(Ok(BTreeMap::new())) };
        let message = "The image is not on this machine".into();
        Ok(Err(Blocked { container: container.name.clone(), reason: "ErrImageNeverPull", message }))
    }
}
