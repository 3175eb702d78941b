use serde_json::{Value, json};

use super::{Lab, defined::Defined};
use crate::{shapes::version, support::names};

fn selecting(paths: &[&str]) -> Value {
    let types = [("colour", "string"), ("sides", "integer"), ("solid", "boolean"), ("area", "number")];
    let mut v1 = version("v1", true, types.into_iter().map(|(name, of)| (name, json!({"type": of}))).collect());
    v1["selectableFields"] = paths.iter().map(|path| json!({"jsonPath": path})).collect();
    json!({"versions": [v1]})
}

#[tokio::test]
async fn lists_and_watches_select_by_strings_integers_and_booleans() {
    let kind = Defined::new(selecting(&[".spec.colour", ".spec.sides", ".spec.solid"])).await;
    let shapes = kind.at("v1");
    let mut watch = shapes.watch("resourceVersion=0&fieldSelector=spec.sides%3D3").await;
    kind.apply("v1", "a", "m", json!({"colour": "red", "sides": 4, "solid": true})).await.ok();
    kind.apply("v1", "b", "m", json!({"sides": 3})).await.ok();
    for (selector, selected) in [
        ("spec.colour=red", &["a"][..]),
        ("spec.colour=", &["b"]),
        ("spec.sides!=4", &["b"]),
        ("spec.solid=true,spec.sides=4", &["a"]),
        ("spec.solid=false", &[]),
    ] {
        let list = shapes.get(&format!("?fieldSelector={}", selector.replace('=', "%3D"))).await.ok();
        assert_eq!(names(&list), selected, "{selector}");
    }
    assert_eq!(shapes.get("?fieldSelector=spec.area%3D1").await.message(), "field label not supported: spec.area");

    assert_eq!(watch.expect("ADDED").await["metadata"]["name"], "b");
    for (name, spec, event) in [
        ("a", json!({"sides": 3}), "ADDED"),
        ("a", json!({"solid": false}), "MODIFIED"),
        ("b", json!({"sides": 5}), "DELETED"),
    ] {
        shapes.patch(&format!("/{name}"), json!({"spec": spec})).await.ok();
        assert_eq!(watch.expect(event).await["metadata"]["name"], name);
    }
    kind.remove().await;
}

#[tokio::test]
async fn a_selectable_field_is_in_the_schema_and_has_a_type_that_selectors_can_spell() {
    let lab = Lab::new().await;
    for paths in
        [&[".spec.typo"][..], &[".spec.area"], &[".spec"], &[".metadata.name"], &[".spec.sides", ".spec.sides"]]
    {
        let faults = lab.try_definition(selecting(paths)).await.faults();
        assert!(faults.iter().all(|fault| fault.contains("selectableFields[")), "{paths:?}: {faults:?}");
    }
}
