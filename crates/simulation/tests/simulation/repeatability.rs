use std::{
    collections::HashSet,
    process::Command,
    time::{Duration, Instant, SystemTime},
};

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_runtime::Key;
use regatta_simulation::{Fault, Simulation};

use crate::{classic_bugs::provisioner, support::*};

/// A controller that writes what `value` gives into an annotation.
fn cause_for(value: fn(&k8s_openapi::api::core::v1::ConfigMap) -> Option<String>) -> Option<String> {
    let simulation = Simulation::new(move |world| {
        add_controller(world, move |Reconcile { map, client, .. }| async move {
            if let Some(map) = map.filter(|map| map.annotations().is_empty()) {
                let value = value(&map).map(|value| ("value".into(), value));
                client.edit(&map, |map| map.annotations_mut().extend(value)).await?;
            }
            Ok(())
        });
        world.workload(async |context| create(&context, "a", "new").await);
    });
    simulation.seeds(0..5).explore().err().map(|failure| failure.cause())
}

#[test]
fn simulated_time_and_seeded_chance_are_repeatable() {
    assert_eq!(cause_for(|_| Some(format!("{} {}", regatta_runtime::now(), fastrand::u64(..)))), None);
}

#[test]
fn writing_the_real_date_is_reported() {
    let dates: [fn(&_) -> _; 2] = [
        |_| Some(format!("{:.0}", Timestamp::now())),
        |_| Some(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().to_string()),
    ];
    for date in dates {
        let cause = cause_for(date).unwrap();
        assert!(cause.starts_with("it is not repeatable: controller wrote the real time to ConfigMap a"), "{cause}");
    }
}

#[test]
fn deciding_by_the_real_date_is_reported() {
    let cause = cause_for(|map| (map.creation_timestamp()?.0 < Timestamp::now()).then(|| "expired".into())).unwrap();

    assert!(cause.starts_with("it is not repeatable: a run in 2085 makes other writes than one in 2001"), "{cause}");
}

#[test]
fn the_order_of_a_hash_map_is_reported() {
    let cause = cause_for(|_| Some(format!("{:?}", HashSet::<_>::from_iter(0..50)))).unwrap();

    assert!(cause.starts_with("it is not repeatable: two runs of this seed part ways"), "{cause}");
}

#[test]
fn a_timer_on_the_real_clock_is_reported() {
    let simulation = Simulation::new(|world| {
        let start = Instant::now();
        add_controller(world, move |Reconcile { client, .. }| async move {
            // One real millisecond is a simulated second, as if a cooldown had been measured on the wrong clock.
            tokio::time::sleep(Duration::from_secs(1) + start.elapsed() * 1000).await;
            ensure(&client, secret_for(&Key::new("default", "late"))).await
        });
        world.workload(async |context| create(&context, "a", "new").await);
        world.eventually("it acts", |state| !state.list::<k8s_openapi::api::core::v1::Secret>().is_empty());
    });

    let cause = simulation.explore().unwrap_err().cause();

    assert!(cause.starts_with("it is not repeatable"), "{cause}");
}

#[test]
#[ignore = "another test runs it"]
fn print_summary() {
    println!("summary: {:?}", provisioner(Version::Mended).seeds(0..50).check());
}

#[test]
fn separate_processes_give_the_same_histories() {
    let summary = provisioner(Version::Mended).seeds(0..50).check();
    let mut again = Command::new(std::env::current_exe().unwrap());
    let output = again.args(["--ignored", "--nocapture", "print_summary"]).output().unwrap();

    assert!(String::from_utf8(output.stdout).unwrap().contains(&format!("summary: {summary:?}")));
    assert_ne!(provisioner(Version::Mended).seeds(0..50).without([Fault::SlowReply]).check().digest, summary.digest);
}
