//! Typed edits, and those that take more than one request.

use std::time::Duration;

use kube::ResourceExt;

use super::{Client, Error, IgnoreNotFound, merge_patch};
use crate::{Key, Object};

const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(10);

impl Client {
    /// Changes a copy of `seen` and sends the difference, if the object is still as `seen`.
    ///
    /// If `edit` changes nothing, nothing is sent. The difference is a merge patch: fields that `K` lacks are kept,
    /// except within a list that changes, which is replaced whole. If the kind has a status subresource, the API
    /// ignores changes to the status here; use [`Client::set_status`].
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use kube::ResourceExt;
    /// # async fn approve(client: &regatta_runtime::Client, seen: &ConfigMap) -> Result<(), regatta_runtime::Error> {
    /// client.edit(seen, |map| {
    ///     map.labels_mut().remove("draft");
    ///     map.immutable = Some(true);
    /// }).await?;
    /// # Ok(()) }
    /// ```
    pub async fn edit<K: Object>(&self, seen: &K, edit: impl FnOnce(&mut K)) -> Result<K, Error> {
        let mut edited = seen.clone();
        edit(&mut edited);
        let (before, after) = (serde_json::to_value(seen)?, serde_json::to_value(&edited)?);
        if before == after { Ok(edited) } else { self.patch(seen, merge_patch::between(&before, after)).await }
    }

    /// Reads an object live and calls `write` with it, up to five times while that ends in a conflict.
    ///
    /// It gives `None` if the object does not exist. Most reconcilers should rather return a conflict,
    /// and run again; use this where the rest of the run is costly or cannot be repeated.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use regatta_runtime::{Client, Error, Key};
    /// # async fn count(client: &Client, key: &Key) -> Result<(), Error> {
    /// let add_a_stroke = |map: ConfigMap| async move {
    ///     let strokes = map.data.as_ref().and_then(|data| data.get("strokes")).map_or("", String::as_str);
    ///     client.patch(&map, serde_json::json!({"data": {"strokes": format!("{strokes}|")}})).await
    /// };
    /// client.retry_on_conflict(key, add_a_stroke).await?;
    /// # Ok(()) }
    /// ```
    pub async fn retry_on_conflict<K: Object, T, Write>(
        &self,
        key: &Key,
        mut write: impl FnMut(K) -> Write,
    ) -> Result<Option<T>, Error>
    where
        Write: Future<Output = Result<T, Error>>,
    {
        let mut attempt = 1;
        while let Some(live) = self.get_live(key).await? {
            match write(live).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => attempt += 1,
                result => return result.map(Some),
            }
            tokio::time::sleep(PAUSE.mul_f64(1.0 + fastrand::f64())).await;
        }
        Ok(None)
    }

    /// Adds a finalizer, if the object is still as `seen`. If it is there already, nothing is sent.
    ///
    /// The object then outlasts its deletion, with a `deletionTimestamp`, until the finalizer is removed.
    pub async fn add_finalizer<K: Object>(&self, seen: &K, name: &str) -> Result<K, Error> {
        if has_finalizer(seen, name) {
            return Ok(seen.clone());
        }
        self.edit(seen, |object| object.finalizers_mut().push(name.into())).await
    }

    /// Removes a finalizer, if the object is still as `seen`. If it is not there, nothing is sent.
    pub async fn remove_finalizer<K: Object>(&self, seen: &K, name: &str) -> Result<(), Error> {
        if has_finalizer(seen, name) {
            self.edit(seen, |object| object.finalizers_mut().retain(|finalizer| finalizer != name)).await?;
        }
        Ok(())
    }

    /// If `seen` is being deleted and has this finalizer, awaits `cleanup`, and then removes the finalizer.
    ///
    /// If `cleanup` fails, the finalizer stays. It may run again after a success, so it must be idempotent.
    pub async fn finalize<K: Object, E: From<Error>>(
        &self,
        seen: &K,
        name: &str,
        cleanup: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        if seen.meta().deletion_timestamp.is_some() && has_finalizer(seen, name) {
            cleanup.await?;
            self.remove_finalizer(seen, name).await.ignore_not_found()?;
        }
        Ok(())
    }
}

fn has_finalizer(object: &impl Object, name: &str) -> bool {
    object.finalizers().iter().any(|finalizer| finalizer == name)
}
