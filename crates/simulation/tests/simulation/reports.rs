use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use regatta_runtime::Manager;
use regatta_simulation::{Fault, Simulation, World};

use crate::{
    classic_bugs::{janitor, provisioner},
    support::{Version::*, *},
};

fn cause_of(setup: impl Fn(&mut World)) -> String {
    Simulation::new(setup).explore().unwrap_err().cause()
}

#[test]
fn a_failure_is_shrunk_told_and_replayed_by_its_seed() {
    let others = Fault::ALL.iter().copied().filter(|fault| *fault != Fault::SlowRequest);
    let simulation = || janitor(Planted).without(others.clone());
    let failure = simulation().seeds(0..1000).explore().unwrap_err();
    let seed = failure.seed();

    let text = failure.to_string();
    let story = Vec::from_iter(text.lines().filter_map(|line| Some(line.split_once(" s ")?.1)));
    let [created, fault, changed, deleted] = story[..] else { panic!("{text}") };
    assert_eq!(created, "  workload creates ConfigMap a");
    assert!(fault.starts_with("! controller sends a delete of configmaps a, which takes "), "{text}");
    assert_eq!(changed, r#"  workload changes ConfigMap a: metadata.labels.state "idle" → "busy""#);
    assert_eq!(deleted, "  controller deletes ConfigMap a");
    assert!(text.ends_with(&format!("REGATTA_SEEDS={seed}")));
    assert_eq!(simulation().seeds(seed..seed + 1).explore().unwrap_err().to_string(), text);
}

#[test]
fn every_fault_that_can_strike_a_manager_does() {
    let summary = provisioner(Mended).seeds(0..200).check();

    // Its creates name no object that another could write first, and it never lists at "any" version.
    let missing = Vec::from_iter(Fault::ALL.iter().filter(|fault| !summary.faults.contains_key(fault)));
    assert_eq!(missing, [&Fault::Conflict, &Fault::StaleList]);
}

#[test]
fn a_panic_fails_the_run_even_if_the_framework_catches_it() {
    let cause = cause_of(|world| {
        add_controller(world, |Reconcile { map, .. }| async move {
            map.expect("the map exists");
            Ok(())
        });
        world.workload(async |context| {
            create(&context, "a", "new").await?;
            pause(100).await;
            delete(&context, "a").await
        });
    });

    assert!(cause.contains("reports.rs") && cause.ends_with("the map exists"), "{cause}");
}

#[test]
fn mistakes_in_the_test_are_named() {
    let unknown_kind = cause_of(|world| {
        world.manager("controller", |kube| {
            let mut manager = Manager::new(kube).sync_timeout(std::time::Duration::from_secs(3));
            manager.cache::<k8s_openapi::api::apps::v1::Deployment>();
            manager
        });
    });
    let failed_workload = cause_of(|world| world.workload(async |context| delete(&context, "missing").await));
    let endless_workload = cause_of(|world| world.workload(async |_| std::future::pending().await));
    let vacuous = cause_of(|world| add_controller(world, |_| async { Ok(()) }));
    let endless_wait = cause_of(|world| world.workload(async |context| context.until("pigs fly", |_| false).await));
    let socket = cause_of(|world| {
        world.workload(async |_| Ok(tokio::net::TcpListener::bind("127.0.0.1:0").await.map(drop)?));
    });

    assert!(unknown_kind.starts_with("controller exits: the Deployment cache did not fill"), "{unknown_kind}");
    assert!(failed_workload.contains(r#""missing" not found"#), "{failed_workload}");
    assert_eq!(endless_workload, "the workload failed: it did not end in a day");
    assert!(vacuous.ends_with("nothing is tested"), "{vacuous}");
    assert_eq!(endless_wait, "the workload failed: gave up waiting until pigs fly");
    assert!(socket.contains("IO is disabled"), "{socket}");
}

#[test]
fn a_field_that_varies_without_faults_is_not_compared_but_other_objects_are() {
    let with_random = |is_name: bool| {
        Simulation::new(move |world| {
            world.workload(async move |context| {
                let number = context.rng().u64(..).to_string();
                if is_name { create(&context, &number, "new").await } else { create(&context, "a", &number).await }
            });
            world.eventually("there is a map", |state| state.list::<ConfigMap>()[0].labels().contains_key("state"));
        })
    };

    assert_eq!(with_random(false).seeds(0..10).check().uncompared, ["configmaps: metadata.labels.state"]);
    assert!(with_random(true).explore().unwrap_err().to_string().contains("call `without_comparison()`"));
}

#[test]
fn a_run_leaves_nothing_behind() {
    let held = Arc::new(());
    let simulation = Simulation::new(|world| {
        let held = held.clone();
        world.manager("controller", move |kube| {
            let mut manager = Manager::new(kube);
            let (client, held) = (manager.client("observer"), held.clone());
            manager.cache::<ConfigMap>().observe(move |_| drop((client.clone(), held.clone())));
            manager
        });
        world.workload(async |context| create(&context, "a", "new").await);
        world.eventually("there is a map", |state| state.list::<ConfigMap>().len() == 1);
    });

    simulation.seeds(0..20).check();

    assert_eq!(Arc::strong_count(&held), 1);
}

#[test]
fn faults_also_strike_what_a_timer_does_later() {
    let simulation = Simulation::new(|world| {
        world.process("cleaner", |kube| async {
            pause(60_000).await;
            kube::Api::<ConfigMap>::default_namespaced(kube).delete("a", &Default::default()).await.map(drop)
        });
        world.workload(async |context| create(&context, "a", "new").await);
    });

    let summary = simulation.without_comparison().seeds(0..50).check();

    assert!(summary.faults.contains_key(&Fault::CrashBeforeWrite), "{summary:?}");
}

#[test]
#[ignore = "it spins for half a minute"]
fn a_spin_is_reported() {
    let cause = cause_of(|world| {
        world.workload(async |_| {
            loop {
                tokio::spawn(async {}).await?;
            }
        });
    });

    assert!(cause.starts_with("simulated time stands still"), "{cause}");
}
