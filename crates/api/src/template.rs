//! GameServer templates, which are compared by meaning.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use regatta_conventions::quantity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use serde_with::skip_serializing_none;

use crate::{field::Errors, pod_template::undescribed, server::GameServerSpec};

/// What a Fleet or a set makes its servers from.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GameServerTemplate {
    /// Labels and annotations for each server.
    #[serde(default)]
    #[schemars(schema_with = "undescribed::<ObjectMeta>")]
    pub metadata: Option<ObjectMeta>,
    /// The spec of each server.
    pub spec: GameServerSpec,
}

impl GameServerTemplate {
    /// Whether both make the same servers: `1000m` equals `1`, and absent equals empty or default.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        self == other || self.canonical() == other.canonical()
    }

    /// One spelling for all templates that are equivalent. It may change between releases.
    #[doc(hidden)]
    pub fn canonical(&self) -> Option<Value> {
        let mut template = self.clone();
        template.spec.apply_defaults();
        template.spec.immutable_replicas = None;
        canonical("", &json!(template))
    }

    pub(crate) fn check(&self, errors: &mut Errors) {
        let mut spec = self.spec.clone();
        spec.apply_defaults();
        spec.check("spec.template.spec", errors);
        if let Some(metadata) = &self.metadata {
            errors.check_metadata("spec.template.metadata", metadata.labels.as_ref(), metadata.annotations.as_ref());
        }
    }
}

/// Fields where `false` or `0` means the same as absent. Elsewhere it may override a default.
const ZERO_IS_ABSENT: &[&str] = &[
    "containerPort",
    "disabled",
    "failureThreshold",
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialCapacity",
    "initialDelaySeconds",
    "periodSeconds",
    "readOnly",
    "stdin",
    "stdinOnce",
    "successThreshold",
    "timeoutSeconds",
    "tty",
];

/// One spelling for all the ways to write `value`, the content of `field`; `None` if it says nothing.
fn canonical(field: &str, value: &Value) -> Option<Value> {
    let spelled = match (field, value) {
        // Go writes a divisor that is unset as "0".
        ("divisor", _) if canonical_quantity(value) == "0n" => Value::Null,
        ("sizeLimit" | "divisor", _) => canonical_quantity(value),
        ("limits" | "requests" | "overhead", Value::Object(entries)) => {
            entries.iter().map(|(name, amount)| (name.clone(), canonical_quantity(amount))).collect()
        }
        // The user chose these keys, and one with an empty value still counts.
        ("labels" | "annotations" | "nodeSelector" | "matchLabels" | "counters" | "lists", _) => value.clone(),
        (_, Value::Object(fields)) => {
            fields.iter().filter_map(|(name, value)| Some((name.clone(), canonical(name, value)?))).collect()
        }
        (_, Value::Array(items)) => items.iter().map(|item| canonical("", item)).collect(),
        _ => value.clone(),
    };
    let says_nothing = match &spelled {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        Value::Bool(_) | Value::Number(_) => (spelled == false || spelled == 0) && ZERO_IS_ABSENT.contains(&field),
    };
    (!says_nothing).then_some(spelled)
}

fn canonical_quantity(amount: &Value) -> Value {
    let text = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
    quantity::nanos(&text).map_or_else(|| amount.clone(), |nanos| format!("{nanos}n").into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PodTemplate;

    fn template(spec: Value, container: Value) -> GameServerTemplate {
        let (mut spec, mut container) = (spec, container);
        container["name"] = "game".into();
        spec["template"] = json!({"spec": {"containers": [container]}});
        serde_json::from_value(json!({"spec": spec})).unwrap()
    }

    #[test]
    fn spelling_does_not_make_templates_differ() {
        let plain = template(json!({}), json!({"resources": {"requests": {"cpu": 1}}}));
        let verbose = template(
            json!({"container": "game", "health": {"disabled": false}, "scheduling": "Packed", "immutableReplicas": 1}),
            json!({"resources": {"requests": {"cpu": "1000m"}, "limits": {}}, "args": [], "tty": false, "env": null}),
        );
        assert!(plain.is_equivalent(&verbose));
    }

    #[test]
    fn a_template_is_the_same_once_a_go_client_has_written_it_back() {
        let container =
            |limit, probe| json!({"env": [{"valueFrom": {"resourceFieldRef": limit}}], "livenessProbe": probe});
        let written = template(
            json!({}),
            container(json!({"resource": "limits.cpu"}), json!({"grpc": {"port": 1}, "timeoutSeconds": 0})),
        );
        let rewritten = template(
            json!({"health": {}, "sdkServer": {}, "immutableReplicas": 1}),
            container(json!({"resource": "limits.cpu", "divisor": "0"}), json!({"grpc": {"port": 1, "service": null}})),
        );
        assert!(written.is_equivalent(&rewritten));
    }

    #[test]
    fn meaning_makes_templates_differ() {
        let plain = template(json!({}), json!({}));
        for container in [
            json!({"image": "game:2"}),
            json!({"args": [""]}),
            json!({"securityContext": {"allowPrivilegeEscalation": false}}),
            json!({"securityContext": {"runAsUser": 0}}),
            json!({"resources": {"limits": {"cpu": "0"}}}),
        ] {
            assert!(!plain.is_equivalent(&template(json!({}), container.clone())), "{container}");
        }
        let mut labelled = plain.clone();
        labelled.metadata = Some(serde_json::from_value(json!({"labels": {"canary": ""}})).unwrap());
        assert!(!plain.is_equivalent(&labelled));
    }

    #[test]
    fn the_schema_lets_every_quantity_be_a_fraction() {
        fn int_or_strings<'a>(name: &'a str, schema: &'a Value) -> Vec<&'a str> {
            let inner = schema.as_object().into_iter().flatten().flat_map(|(name, part)| int_or_strings(name, part));
            inner.chain((schema["x-kubernetes-int-or-string"] == true).then_some(name)).collect()
        }
        let schema = &json!(crate::crds()[0])["spec"]["versions"][0]["schema"];
        let mut names = int_or_strings("", schema);
        names.dedup();
        assert_eq!(names, ["port"]);

        let with_cpu = |cpu: Value| template(json!({}), json!({"resources": {"limits": {"cpu": cpu}}}));
        assert!(with_cpu(json!(0.5)).is_equivalent(&with_cpu(json!("500m"))));
        assert!(with_cpu(json!(true)).spec.template.parse().is_err());
    }

    #[test]
    fn a_pod_template_keeps_fields_that_no_type_knows() {
        let written = json!({"spec": {"containers": [{"name": "game", "fromTheFuture": {"cpu": "1000m"}}]}});
        let template: PodTemplate = serde_json::from_value(written.clone()).unwrap();
        assert_eq!(json!(template), written);
    }
}
