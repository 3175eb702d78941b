//! The simulations must find these bugs. Each is planted on the wire, so that the product holds no code for it.

use kube::client::Body;
use regatta_simulation::{Failure, Simulation};
use serde_json::Value;

use crate::{
    fleets::{self, Scaling},
    joins::{self, Requests},
    reserve,
};

fn find(simulation: Simulation<'_>) -> Failure {
    let start = std::time::Instant::now();
    let failure = simulation.without_shrinking().seeds(0..500).explore().unwrap_err();
    println!("found after {:.1?}: {failure}", start.elapsed());
    failure
}

/// Takes the version out of each patch that `is_target` picks.
fn unconditional(kube: kube::Client, is_target: fn(&Value) -> bool) -> kube::Client {
    let relay = move |request: http::Request<Body>| {
        let kube = kube.clone();
        async move {
            let (head, body) = request.into_parts();
            let mut body = body.collect_bytes().await?.to_vec();
            if let Some(mut patch) = serde_json::from_slice(&body).ok().filter(is_target) {
                match &mut patch {
                    Value::Array(steps) => steps.retain(|step| step["path"] != "/metadata/resourceVersion"),
                    merge => _ = merge["metadata"]["resourceVersion"].take(),
                }
                body = patch.to_string().into_bytes();
            }
            kube.send(http::Request::from_parts(head, body.into())).await
        }
    };
    kube::Client::new(tower::service_fn(relay), "default")
}

#[test]
fn a_scale_down_that_is_not_conditional() {
    let planted = |kube| unconditional(kube, |patch| patch["status"]["state"] == "Shutdown");

    let cause = find(fleets::simulation(Scaling::ByHand, planted)).cause();

    assert_eq!(cause, r#""no match is ended" does not always hold"#);
}

#[test]
fn a_join_that_is_not_conditional() {
    let planted = |kube| unconditional(kube, |patch| patch["status"]["lists"]["players"]["values"].is_array());

    let cause = find(joins::simulation(Requests::Once, planted)).cause();

    assert!(cause.contains("seat") || cause.contains("before its write"), "{cause}");
}

#[test]
fn a_reserve_that_overwrites_an_allocation() {
    let planted = |kube| unconditional(kube, |patch| patch.is_array() && patch.to_string().contains(r#""Reserved""#));

    let cause = find(reserve::simulation(planted)).cause();

    assert!(cause.contains("the server was given twice"), "{cause}");
}
