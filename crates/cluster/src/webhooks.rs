//! The orchestrator's admission rules as webhooks.

use std::future::ready;

use regatta_orchestrator::admission::{self, Rules};
use regatta_runtime::{Admission, Denial, Webhook};
use serde_json::Value;

pub(crate) fn mutating() -> Webhook {
    with_rules(|rules, admission| {
        if let Some(mutated) = (rules.mutate)(&admission.object, admission.old_object.as_ref()) {
            admission.object = mutated;
        }
        Ok(())
    })
}

pub(crate) fn validating() -> Webhook {
    with_rules(|rules, admission| {
        let checked = (rules.validate)(&admission.object, admission.old_object.as_ref());
        admission.warnings = checked.map_err(Denial::from_status)?;
        Ok(())
    })
}

/// A webhook that calls `admit` with the rules of the object's kind.
fn with_rules(admit: fn(&Rules, &mut Admission<Value>) -> Result<(), Denial>) -> Webhook {
    let all_rules = admission::rules();
    Webhook::new(move |mut admission: Admission<Value>| {
        let rules = admission.resource.as_ref().and_then(|written| {
            all_rules.iter().find(|rules| rules.group == written.group && rules.plural == written.resource)
        });
        ready(match rules {
            Some(rules) => admit(rules, &mut admission).map(|()| admission),
            None => Err(Denial::from("Regatta does not admit this kind").code(400)),
        })
    })
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde_json::json;

    use super::*;

    async fn respond(webhook: Webhook, plural: &str, object: &Value) -> Value {
        let resource = json!({"group": "agones.dev", "version": "v1", "resource": plural});
        let request =
            json!({"uid": "7", "operation": "CREATE", "resource": resource, "object": object, "oldObject": null});
        webhook.review(json!({"request": request})).await["response"].take()
    }

    #[tokio::test]
    async fn defaults_come_as_a_patch_and_a_refusal_as_a_status() {
        let mut fleet = json!({"metadata": {"name": "f"}, "spec": {"template": {"spec": {"template": {}}}}});

        let mutated = respond(mutating(), "fleets", &fleet).await;
        let patch = BASE64_STANDARD.decode(mutated["patch"].as_str().unwrap()).unwrap();
        json_patch::patch(&mut fleet, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap()).unwrap();
        assert_eq!(fleet["spec"]["scheduling"], "Packed");

        let refused = respond(validating(), "fleets", &fleet).await;
        assert_eq!(json!([refused["uid"], refused["allowed"], refused["status"]["code"]]), json!(["7", false, 422]));
        assert!(refused["status"]["details"]["causes"][0]["field"].is_string(), "{refused}");
    }

    #[tokio::test]
    async fn a_refusal_quotes_a_bounded_part() {
        let fleet = json!({"metadata": {"name": "n".repeat(1 << 20)}, "spec": {"scheduling": "s".repeat(1 << 20)}});
        assert!(respond(validating(), "fleets", &fleet).await.to_string().len() < 4 << 10);
    }

    #[tokio::test]
    async fn any_other_kind_or_body_is_a_bad_request() {
        assert_eq!(respond(mutating(), "pods", &json!({})).await["status"]["code"], 400);
        for body in [json!(null), json!([1])] {
            assert_eq!(mutating().review(body).await["response"]["status"]["code"], 400);
        }
    }
}
