//! Admission over HTTP. The rules are the orchestrator's.

use base64::{Engine, prelude::BASE64_STANDARD};
use regatta_manifest::quote;
use regatta_orchestrator::admission::Rules;
use serde_json::{Value, json};

use crate::reply::{Refusal, bad_request};

#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Mutate,
    Validate,
}

/// Answers an AdmissionReview.
pub(crate) fn review(stage: Stage, rules: &[Rules], review: &Value) -> Result<Value, Refusal> {
    let request = &review["request"];
    let (resource, object) = (&request["resource"], &request["object"]);
    let stored = Some(&request["oldObject"]).filter(|stored| !stored.is_null());
    let rules = rules.iter().find(|rules| resource["group"] == *rules.group && resource["resource"] == *rules.plural);
    let rules = rules.ok_or_else(|| bad_request("the body is no AdmissionReview of a kind that Regatta admits"))?;

    let mut response = match stage {
        Stage::Mutate => {
            let mut mutated = object.clone();
            (rules.mutate)(&mut mutated, stored);
            let patch = BASE64_STANDARD.encode(json!(json_patch::diff(object, &mutated)).to_string());
            json!({"allowed": true, "patchType": "JSONPatch", "patch": patch})
        }
        Stage::Validate => match (rules.validate)(object, stored) {
            Ok(warnings) => {
                let warnings: Vec<_> =
                    warnings.iter().map(|text| quote::abridge(text, quote::MAX_LINE_BYTES)).collect();
                json!({"allowed": true, "warnings": warnings})
            }
            Err(status) => {
                let mut status = json!(status);
                quote::sanitize_status(&mut status);
                json!({"allowed": false, "status": status})
            }
        },
    };
    response["uid"] = request["uid"].clone();
    Ok(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}

#[cfg(test)]
mod tests {
    use regatta_orchestrator::admission::rules;

    use super::*;

    fn respond(stage: Stage, object: &Value) -> Value {
        let resource = json!({"group": "agones.dev", "resource": "fleets"});
        let request = json!({"request": {"uid": "7", "resource": resource, "object": object, "oldObject": null}});
        review(stage, &rules(), &request).unwrap()["response"].take()
    }

    #[test]
    fn defaults_come_as_a_patch_and_a_refusal_as_a_status() {
        let mut fleet = json!({"metadata": {"name": "f"}, "spec": {"template": {"spec": {"template": {}}}}});

        let patch = BASE64_STANDARD.decode(respond(Stage::Mutate, &fleet)["patch"].as_str().unwrap()).unwrap();
        json_patch::patch(&mut fleet, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap()).unwrap();
        assert_eq!(fleet["spec"]["scheduling"], "Packed");

        let verdict = respond(Stage::Validate, &fleet);
        assert_eq!(json!([verdict["uid"], verdict["allowed"], verdict["status"]["code"]]), json!(["7", false, 422]));
    }

    #[test]
    fn a_refusal_quotes_a_bounded_part() {
        let fleet = json!({"metadata": {"name": "n".repeat(1 << 20)}, "spec": {"scheduling": "s".repeat(1 << 20)}});
        assert!(respond(Stage::Validate, &fleet).to_string().len() < 4 << 10);
    }

    #[test]
    fn any_other_body_is_a_bad_request() {
        for body in [json!(null), json!([1]), json!({"request": {"resource": {"group": "", "resource": "pods"}}})] {
            assert_eq!(review(Stage::Mutate, &rules(), &body).unwrap_err().code, 400);
        }
    }
}
