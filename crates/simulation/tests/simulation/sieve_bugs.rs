//! One bug for each of the Sieve paper's perturbations. Comparing end states finds the first two, with no invariant.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt, api::ListParams};
use regatta_runtime::{IgnoreNotFound, Key};
use regatta_simulation::{Fault, Fault::*, Simulation};

use crate::support::{Version::*, *};

#[test]
fn a_crash_between_two_writes() {
    let simulation = |version| {
        Simulation::new(move |world| {
            add_controller(world, move |Reconcile { key, map, client, .. }| async move {
                let Some(map) = map.filter(|map| map.labels()["state"] == "new") else { return Ok(()) };
                let mark_done = client.edit(&map, |map| _ = map.labels_mut().insert("state".into(), "done".into()));
                if version == Planted {
                    mark_done.await?;
                    // It survives every error, but not its own death.
                    while ensure(&client, secret_for(&key)).await.is_err() {}
                } else {
                    ensure(&client, secret_for(&key)).await?;
                    mark_done.await?;
                }
                Ok(())
            });
            world.workload(async |context| create(&context, "a", "new").await);
        })
    };

    let failure = find(simulation, &[CrashBeforeEvent, CrashBeforeWrite, CrashAfterWrite, LostReply, LateWrite]);

    assert!(failure.cause().ends_with("Secret a: there are 0, not 1"));
}

#[test]
fn a_state_that_the_controller_never_sees() {
    let simulation = |version| {
        Simulation::new(move |world| {
            add_controller(world, move |Reconcile { key, map, secrets, client }| async move {
                let state = map.as_ref().map(|map| &map.labels()["state"]);
                match (state, secrets.get(&key)) {
                    (Some(state), None) => {
                        let mut secret = secret_for(&key);
                        secret.labels_mut().insert("state".into(), state.clone());
                        client.create(secret).await?;
                    }
                    // It counts on seeing the gap between two objects of one name.
                    (Some(state), Some(secret)) if version == Planted || *state == secret.labels()["state"] => {}
                    (_, Some(secret)) => _ = client.delete(&*secret).await.ignore_not_found()?,
                    (None, None) => {}
                }
                Ok(())
            });
            world.workload(async |context| {
                create(&context, "a", "first").await?;
                pause(1000).await;
                delete(&context, "a").await?;
                pause(1000).await;
                create(&context, "a", "second").await
            });
        })
        .without(
            Fault::ALL
                .iter()
                .copied()
                .filter(|fault| version == Planted && ![MergedEvents, ExpiredWatch].contains(fault)),
        )
    };

    let failure = find(simulation, &[MergedEvents, ExpiredWatch]);

    assert!(failure.cause().contains(r#"Secret a has metadata.labels.state: "first""#));
}

#[test]
fn a_stale_view_after_a_reconnect() {
    async fn delete_orphans(kube: kube::Client, version: Version) -> kube::Result<()> {
        let (maps, secrets) = (Api::<ConfigMap>::all(kube.clone()), Api::<Secret>::default_namespaced(kube));
        let options = if version == Planted { ListParams::default().match_any() } else { ListParams::default() };
        for _ in 0..5 {
            let candidates = secrets.list(&Default::default()).await?;
            let wanted = BTreeSet::from_iter(maps.list(&options).await?.iter().map(ConfigMap::name_any));
            for orphan in candidates.iter().map(Secret::name_any).filter(|name| !wanted.contains(name)) {
                secrets.delete(&orphan, &Default::default()).await?;
            }
            pause(500).await;
        }
        Ok(())
    }
    let simulation = |version| {
        Simulation::new(move |world| {
            world.process("collector", move |kube| delete_orphans(kube, version));
            world.workload(async |context| {
                create(&context, "a", "new").await?;
                for name in ["a", "orphan"] {
                    context.api().create(&Default::default(), &secret_for(&Key::new("default", name))).await?;
                }
                Ok(())
            });
            world.each_write::<Secret>("a Secret in use stays", |before, after| {
                after.is_some() || before.is_some_and(|secret| secret.name_any() == "orphan")
            });
        })
    };

    find(simulation, &[StaleList]);
}
