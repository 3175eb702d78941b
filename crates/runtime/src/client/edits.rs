//! Edits that take more than one request, or none.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;

use super::{Client, Error};
use crate::{Key, Object};

const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(10);

impl Client {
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
        if seen.finalizers().iter().any(|finalizer| finalizer == name) {
            return Ok(seen.clone());
        }
        self.patch(seen, json!({"metadata": {"finalizers": ([seen.finalizers(), &[name.to_owned()]].concat())}})).await
    }

    /// Removes a finalizer, if the object is still as `seen`. If it is not there, nothing is sent.
    pub async fn remove_finalizer<K: Object>(&self, seen: &K, name: &str) -> Result<(), Error> {
        let others: Vec<_> = seen.finalizers().iter().filter(|finalizer| *finalizer != name).collect();
        if others.len() < seen.finalizers().len() {
            self.patch(seen, json!({"metadata": {"finalizers": others}})).await?;
        }
        Ok(())
    }
}
