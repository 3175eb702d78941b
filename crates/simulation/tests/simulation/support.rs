use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ObjectMeta, Patch};
use regatta_runtime::{Cache, Client, Controller, Key, Manager, Outcome, ReconcileError};
use regatta_simulation::{BoxError, Context, Failure, Fault, Simulation, World};
use serde_json::json;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Version {
    Planted,
    Mended,
}

/// What one run of a reconciler has at hand.
pub(crate) struct Reconcile {
    pub(crate) key: Key,
    pub(crate) map: Option<ConfigMap>,
    pub(crate) secrets: Cache<Secret>,
    pub(crate) client: Client,
}

/// A controller of ConfigMaps, which also runs when their Secrets change.
pub(crate) fn controller<Run>(
    mut manager: Manager,
    reconcile: impl Fn(Reconcile) -> Run + Send + Sync + 'static,
) -> Manager
where
    Run: Future<Output = Result<(), ReconcileError>> + Send + 'static,
{
    let (maps, secrets) = (manager.cache::<ConfigMap>(), manager.cache::<Secret>());
    let of_secret = |secret: &Secret| label(&secret.metadata, "for").map(|name| Key::new("default", name));
    let controller = Controller::new("test", &maps).watches(&secrets, of_secret);
    manager.add(controller, move |key: Key, client: Client| {
        let map = maps.get(&key).map(|map| ConfigMap::clone(&map));
        let run = reconcile(Reconcile { key, map, secrets: secrets.clone(), client });
        async { run.await.map(|()| Outcome::Done) }
    });
    manager
}

pub(crate) fn add_controller<Run>(
    world: &mut World,
    reconcile: impl Fn(Reconcile) -> Run + Clone + Send + Sync + 'static,
) where
    Run: Future<Output = Result<(), ReconcileError>> + Send + 'static,
{
    world.manager("controller", move |kube| controller(Manager::new(kube), reconcile.clone()));
}

pub(crate) fn label<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub(crate) fn secret_for(key: &Key) -> Secret {
    let metadata = json!({"namespace": "default", "name": key.name(), "labels": {"for": key.name()}});
    serde_json::from_value(json!({"metadata": metadata})).unwrap()
}

/// An object that is there already is as good as a new one.
pub(crate) async fn ensure(client: &Client, secret: Secret) -> Result<(), ReconcileError> {
    match client.create(secret).await {
        Err(error) if !error.status().is_some_and(|status| status.is_already_exists()) => Err(error.into()),
        _ => Ok(()),
    }
}

pub(crate) async fn create(context: &Context, name: &str, state: &str) -> Result<(), BoxError> {
    let map = serde_json::from_value(json!({"metadata": {"name": name, "labels": {"state": state}}}))?;
    context.api::<ConfigMap>().create(&Default::default(), &map).await?;
    Ok(())
}

pub(crate) async fn set_state(context: &Context, name: &str, state: &str) -> kube::Result<ConfigMap> {
    let patch = Patch::Merge(json!({"metadata": {"labels": {"state": state}}}));
    context.api().patch(name, &Default::default(), &patch).await
}

pub(crate) async fn delete(context: &Context, name: &str) -> Result<(), BoxError> {
    context.api::<ConfigMap>().delete(name, &Default::default()).await?;
    Ok(())
}

/// In simulated time.
pub(crate) async fn pause(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

/// The mended version passes, and the planted one fails with one of these faults.
pub(crate) fn find(simulation: impl Fn(Version) -> Simulation<'static>, by: &[Fault]) -> Failure {
    simulation(Version::Mended).seeds(0..100).check();
    let start = std::time::Instant::now();
    let failure = simulation(Version::Planted).seeds(0..10_000).explore().unwrap_err();
    println!("found after {:.1?}: {failure}", start.elapsed());
    assert!(failure.faults().iter().any(|fault| by.contains(fault)), "{failure}");
    failure
}
