//! Server-side apply.

use kube::api::{Patch, PatchParams};

use super::{Client, Error, collection};
use crate::{Key, Object};

/// The options of [`Client::apply`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Apply {
    manager: Option<String>,
    is_forced: bool,
    is_status: bool,
}

impl Apply {
    /// As the client's own field manager, without force, to the object itself.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes over the fields that other managers own, rather than fail with a conflict.
    ///
    /// A controller should force the fields of the objects that it owns.
    pub fn force(self) -> Self {
        Self { is_forced: true, ..self }
    }

    /// Applies as this field manager, and not under the controller's name.
    pub fn manager(self, name: impl Into<String>) -> Self {
        Self { manager: Some(name.into()), ..self }
    }

    /// Applies to the status subresource.
    pub fn status(self) -> Self {
        Self { is_status: true, ..self }
    }
}

impl Client {
    /// Creates an object or brings it in line, by server-side apply.
    ///
    /// Set just the fields that you care about, in a new value: one from a cache would claim all of
    /// them. A field that you applied before and now leave out is removed.
    pub async fn apply<K: Object>(&self, object: &K, options: Apply) -> Result<K, Error> {
        let (key, patch) = (Key::of(object), Patch::Apply(object));
        let field_manager = Some(options.manager.unwrap_or_else(|| self.component.to_string()));
        let params = PatchParams { field_manager, force: options.is_forced, ..PatchParams::default() };
        let collection = collection::<K>(key.namespace());
        let request = match options.is_status {
            true => collection.patch_subresource("status", key.name(), &params, &patch),
            false => collection.patch(key.name(), &params, &patch),
        };
        self.write(request?).await
    }
}
