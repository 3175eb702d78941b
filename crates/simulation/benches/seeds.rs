//! How many seeds a second a small controller gets through, on one core. Run it with `cargo xtask simulate --speed`.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use regatta_runtime::{Apply, Client, Controller, Key, Manager, Outcome, set_controller};
use regatta_simulation::{BoxError, Context, Simulation};
use serde_json::json;

const SEEDS: u64 = 5000;
const ROUNDS: usize = 3;

/// Gives each ConfigMap a Secret.
fn manager(kube: kube::Client) -> Manager {
    let mut manager = Manager::new(kube);
    let (maps, secrets) = (manager.cache::<ConfigMap>(), manager.cache::<Secret>());
    manager.add(Controller::new("keys", &maps).owns(&secrets), move |key: Key, client: Client| {
        let is_due = maps.get(&key).is_some() && secrets.get(&key).is_none();
        async move {
            // Live, or a stale cache would have it race the garbage collector for as long as a watch is behind.
            if is_due && let Some(map) = client.get_live::<ConfigMap>(&key).await? {
                let mut secret = Secret::default();
                secret.metadata.namespace = key.namespace().map(Into::into);
                secret.metadata.name = Some(key.name().into());
                set_controller(&mut secret, &map)?;
                client.apply(&secret, Apply::new()).await?;
            }
            Ok(Outcome::Done)
        }
    });
    manager
}

async fn create_three_and_delete_one(context: Context) -> Result<(), BoxError> {
    let maps = context.api::<ConfigMap>();
    for name in ["a", "b", "c"] {
        maps.create(&Default::default(), &serde_json::from_value(json!({"metadata": {"name": name}}))?).await?;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    maps.delete("a", &Default::default()).await?;
    Ok(())
}

fn main() {
    let simulation = Simulation::new(|world| {
        world.manager("controller", manager);
        world.workload(create_three_and_delete_one);
    });
    let simulation = simulation.seeds(0..SEEDS);
    for _ in 0..ROUNDS {
        let start = Instant::now();
        let summary = simulation.check();
        let [seeds, faults] = [summary.seeds, summary.faults.values().sum()].map(|count| count as f64);
        println!("{:.0} seeds a second, with {:.1} faults each", seeds / start.elapsed().as_secs_f64(), faults / seeds);
    }
}
