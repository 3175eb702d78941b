//! The mistakes that guides to controllers warn of.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch},
};
use parking_lot::Mutex;
use regatta_runtime::{Election, Manager};
use regatta_simulation::{Fault::*, Simulation};
use serde_json::json;

use crate::support::{Version::*, *};

pub(crate) fn janitor(version: Version) -> Simulation<'static> {
    Simulation::new(move |world| {
        add_controller(world, move |Reconcile { map, client, .. }| async move {
            match map.filter(|map| map.labels()["state"] == "idle") {
                Some(idle) if version == Planted => client.delete_with(&idle, DeleteParams::default()).await?,
                Some(idle) => client.delete(&idle).await?,
                None => {}
            }
            Ok(())
        });
        world.workload(async |context| {
            create(&context, "a", "idle").await?;
            pause(200).await;
            // If it has been deleted by now, that is fine.
            _ = set_state(&context, "a", "busy").await;
            Ok(())
        });
        world.each_write::<ConfigMap>("nothing busy is deleted", |before, after| {
            after.is_some() || before.is_some_and(|map| map.labels()["state"] == "idle")
        });
    })
    .without_comparison()
}

#[test]
fn an_unconditional_delete() {
    let failure = find(janitor, &[SlowRequest, LateWrite, DelayedEvents, SlowReply]);

    assert_eq!(failure.cause(), r#""nothing busy is deleted" does not always hold"#);
}

#[test]
fn a_missing_finalizer() {
    const FINALIZER: &str = "example.com/row";
    let simulation = |version| {
        Simulation::new(move |world| {
            let rows = Arc::new(Mutex::new(BTreeSet::new()));
            let database = rows.clone();
            add_controller(world, move |Reconcile { key, map, client, .. }| {
                let rows = database.clone();
                async move {
                    match map {
                        Some(map) if map.metadata.deletion_timestamp.is_none() => {
                            if version == Mended {
                                client.add_finalizer(&map, FINALIZER).await?;
                            }
                            rows.lock().insert(key);
                        }
                        Some(map) => {
                            rows.lock().remove(&key);
                            client.remove_finalizer(&map, FINALIZER).await?;
                        }
                        None => _ = rows.lock().remove(&key),
                    }
                    Ok(())
                }
            });
            world.workload(async |context| {
                create(&context, "a", "new").await?;
                pause(500).await;
                delete(&context, "a").await
            });
            world.eventually("no row is left", move |_| rows.lock().is_empty());
        })
        // Nothing in Kubernetes can keep a second leader from writing to the database late.
        .without([TwoLeaders])
    };

    let failure = find(simulation, &[CrashBeforeEvent]);

    assert_eq!(failure.cause(), r#""no row is left" does not hold in the end"#);
}

pub(crate) fn provisioner(version: Version) -> Simulation<'static> {
    Simulation::new(move |world| {
        add_controller(world, move |Reconcile { key, map, secrets, client }| async move {
            let has_secret = secrets.list().iter().any(|secret| secret.labels()["for"] == key.name());
            if map.is_some() && !has_secret {
                let mut secret = secret_for(&key);
                if version == Planted {
                    secret.metadata.generate_name = secret.metadata.name.take().map(|name| name + "-");
                }
                ensure(&client, secret).await?;
            }
            Ok(())
        });
        world.workload(async |context| {
            for name in ["a", "b", "c"] {
                create(&context, name, "new").await?;
                pause(100).await;
            }
            Ok(())
        });
    })
}

#[test]
fn a_create_that_is_not_idempotent() {
    let failure = find(provisioner, &[CrashBeforeEvent, LostReply, LateWrite, TwoLeaders]);

    assert!(failure.cause().ends_with("-*: there are 2, not 1"));
}

#[test]
fn an_error_that_is_ignored() {
    let simulation = |version| {
        Simulation::new(move |world| {
            add_controller(world, move |Reconcile { key, map, secrets, client }| async move {
                let is_due = map.is_some() && secrets.get(&key).is_none();
                let created = if is_due { ensure(&client, secret_for(&key)).await } else { Ok(()) };
                if version == Planted { Ok(()) } else { created }
            });
            world.workload(async |context| create(&context, "a", "new").await);
            world.eventually("the Secret exists", |state| state.list::<Secret>().len() == 1);
        })
    };

    find(simulation, &[TooManyRequests]);
}

#[test]
fn a_leader_that_trusts_its_lease() {
    let simulation = |version| {
        let simulation = Simulation::new(move |world| {
            let mails = Arc::new(AtomicUsize::new(0));
            let outbox = mails.clone();
            world.manager("controller", move |kube| {
                let mails = outbox.clone();
                let manager = Manager::with_election(kube, Election::new("default", "leader", "me"));
                controller(manager, move |Reconcile { map, client, .. }| {
                    let mails = mails.clone();
                    async move {
                        let Some(map) = map.filter(|map| map.labels()["state"] == "new") else { return Ok(()) };
                        // At most once: the mark comes first, and only the writer whose mark is stored may send.
                        let mark = json!({"metadata": {"labels": {"state": "mailed"}}});
                        if version == Planted {
                            let maps = Api::<ConfigMap>::default_namespaced(client.kube().clone());
                            maps.patch(&map.name_any(), &Default::default(), &Patch::Merge(mark)).await?;
                        } else {
                            client.patch(&map, mark).await?;
                        }
                        mails.fetch_add(1, Ordering::Relaxed);
                        Ok(())
                    }
                })
            });
            world.workload(async |context| {
                pause(100).await;
                create(&context, "a", "new").await
            });
            world.eventually("at most one mail is sent", move |_| mails.load(Ordering::Relaxed) <= 1);
        });
        simulation.without_comparison()
    };

    find(simulation, &[TwoLeaders]);
}
