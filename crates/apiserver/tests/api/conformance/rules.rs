//! The CEL rules of `x-kubernetes-validations`.

use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use super::{Lab, defined::Defined};
use crate::{
    shapes::version,
    support::{Answer, merged},
};

const RULES: &str = "x-kubernetes-validations";

/// Everything has a bound, or Kubernetes would take the rules for too costly.
fn fields() -> Value {
    let (number, text) = (json!({"type": "integer"}), json!({"type": "string", "maxLength": 30}));
    let formatted = |format| merged(text.clone(), json!({"format": format}));
    let port = json!({"type": "object", "required": ["name"], "properties": {"name": text, "port": number}});
    json!({
        "min": number, "max": number, "ratio": {"type": "number"}, "text": text, "absent": text,
        "namespace": text, "a-b": text, "a_b": text, "null": {"type": "integer", "nullable": true},
        "share": {"x-kubernetes-int-or-string": true},
        "at": formatted("date-time"), "day": formatted("date"), "key": formatted("byte"),
        "list": {"type": "array", "maxItems": 9, "items": number},
        "set": {"type": "array", "maxItems": 9, "items": number, "x-kubernetes-list-type": "set"},
        "labels": {"type": "object", "maxProperties": 9, "additionalProperties": text},
        "ports": {
            "type": "array", "maxItems": 9, "items": port,
            "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"],
        },
    })
}

/// A definition's spec, with this merged into the schema of its objects' `spec`.
fn with_spec(patch: Value) -> Value {
    with_root(json!({"properties": {"spec": patch}}))
}

fn with_root(patch: Value) -> Value {
    let extras = json!({"subresources": {"status": {}}, "schema": {"openAPIV3Schema": patch}});
    json!({"versions": [merged(version("v1", true, fields()), extras)]})
}

/// Each as `field: message`, sorted.
#[track_caller]
fn causes(answer: Answer) -> Vec<String> {
    assert_eq!(answer.code, 422, "{answer:?}");
    let line = |cause: &Value| format!("{}: {}", cause["field"].as_str().unwrap(), cause["message"].as_str().unwrap());
    let mut lines: Vec<_> = answer.body["details"]["causes"].as_array().unwrap().iter().map(line).collect();
    lines.sort();
    lines
}

#[tokio::test]
async fn values_have_the_types_of_their_schema_and_rules_have_kubernetes_functions() {
    let truths = [
        "self.min / 2 == 1 && self.ratio / 2.0 == 1.5 && self.min < 3.5",
        "type(self.share) == string && self.share == '50%' && type(self.ratio) == double",
        "self.at - self.day == duration('1h') && self.at.getFullYear() == 2030 && self.key == b'hi'",
        "self.__namespace__ == self.namespace && self.a__dash__b == 'd' && self.a_b == 'u' && self.labels['a-b'] == 'c'",
        "has(self.text) && !has(self.absent) && !has(self.__null__) && !('x' in self.labels)",
        "self.?absent.orValue('none') == 'none' && self.labels[?'a-b'].hasValue() && self.?min.optMap(n, n + 1).value() == 4",
        "self.set == [1, 2] && self.set + [2, 3] == [3, 2, 1] && self.list != [1, 2, 3] && self.set[0] == 2",
        "self.ports.all(a, self.ports.exists_one(b, a.port == b.port)) && size(self.ports + self.ports) == 2",
        "self.list.filter(n, n > 1).map(n, n * 2) == [6, 4] && self.labels.all(k, v, k != v)",
        "self.list.sum() == 6 && self.list.min() == 1 && self.set.max() == 2 && !self.list.isSorted()",
        "self.list.indexOf(1) == 1 && self.list.lastIndexOf(9) == -1 && sets.contains(self.list, self.set)",
        "size(self.text) == 7 && self.text.split(' ')[1].upperAscii() == 'A1' && self.text.indexOf('a') == 2",
        r"self.text.matches('^. a') && !self.text.matches('^\\w') && self.text.find('[0-9]+') == '1'",
        "self.text.findAll('[a-z][0-9]') == ['a1', 'b2'] && '%d/%s'.format([self.min, self.a_b]) == '3/u'",
        "isQuantity('1Gi') && quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('500m').add(1) == quantity('1.5')",
        "quantity('2k').asInteger() == 2000 && !quantity('1m').isInteger() && sign(quantity('-1')) == -1",
        "isIP('10.0.0.1') && cidr('10.0.0.0/8').containsIP('10.0.0.1') && ip('::1').family() == 6",
    ];
    // Each must be false in the negative, so a rule that was skipped would be missed.
    let rules = truths.map(|truth| json!({"rule": format!("!({truth})"), "message": truth}));
    let root = json!([{"rule": "self.metadata.name != 'a' || self.kind != 'Shape'", "message": "root"}]);
    let kind = Defined::new(with_root(json!({RULES: root, "properties": {"spec": {RULES: rules}}}))).await;
    let spec = json!({
        "min": 3, "ratio": 3, "share": "50%", "text": "é a1 b2", "namespace": "n", "a-b": "d", "a_b": "u", "null": null,
        "at": "2030-01-02T01:00:00Z", "day": "2030-01-02", "key": "aGk=", "list": [3, 1, 2], "set": [2, 1],
        "labels": {"a-b": "c"}, "ports": [{"name": "a", "port": 1}, {"name": "b", "port": 2}],
    });
    let mut expected = Vec::from(truths.map(|truth| format!(r#"spec: Invalid value: "object": {truth}"#)));
    expected.push(r#"<nil>: Invalid value: "object": root"#.into());
    expected.sort();
    assert_eq!(causes(kind.apply("v1", "a", "m", spec).await), expected);
    kind.remove().await;
}

#[tokio::test]
async fn a_failed_rule_has_a_message_a_reason_and_a_field() {
    let kind = Defined::new(with_spec(json!({
        RULES: [
            {"rule": "self.min != 1"},
            {"rule": "self.min != 2", "messageExpression": "'not ' + self.text", "message": "fallback"},
            {"rule": "self.min != 3", "message": "no", "reason": "FieldValueForbidden", "fieldPath": ".labels['a.b']"},
            {"rule": "self.min != 4", "message": "add it", "reason": "FieldValueRequired", "fieldPath": ".max"},
            {"rule": "self.min != 5 || self.max > 0"},
        ],
        "properties": {
            "list": {"items": {RULES: [{"rule": "self > 0", "reason": "FieldValueDuplicate"}]}},
            "labels": {"additionalProperties": {RULES: [{"rule": "self != ''", "message": "empty"}]}},
        },
    })))
    .await;
    for (spec, cause) in [
        (json!({"min": 1}), r#"spec: Invalid value: "object": failed rule: self.min != 1"#),
        (json!({"min": 2, "text": "two"}), r#"spec: Invalid value: "object": not two"#),
        (json!({"min": 2}), r#"spec: Invalid value: "object": fallback"#),
        (json!({"min": 3}), "spec.labels[a.b]: Forbidden: no"),
        (json!({"min": 4}), "spec.max: Required value: add it"),
        (
            json!({"min": 5}),
            r#"spec: Invalid value: "object": no such key: max evaluating rule: self.min != 5 || self.max > 0"#,
        ),
        (json!({"min": 0, "list": [1, 0]}), r#"spec.list[1]: Duplicate value: "integer""#),
        (json!({"min": 0, "labels": {"a": ""}}), r#"spec.labels[a]: Invalid value: "string": empty"#),
    ] {
        assert_eq!(causes(kind.apply("v1", "a", "m", spec).await), [cause]);
    }
    let unchecked = kind.apply("v1", "a", "m", json!({"min": 1, "text": "x".repeat(31)})).await;
    assert_eq!(unchecked.faults(), ["spec.text FieldValueTooLong"]);
    assert!(unchecked.message().contains("some validation rules were not checked"), "{unchecked:?}");
    kind.apply("v1", "a", "m", json!({"min": 0})).await.ok();
    kind.remove().await;
}

#[tokio::test]
async fn a_transition_rule_compares_with_the_old_value_where_there_is_one() {
    let immutable = json!({RULES: [{"rule": "self == oldSelf"}]});
    let starts_at_zero =
        json!({"rule": "oldSelf.hasValue() ? self >= oldSelf.value() : self == 0", "optionalOldSelf": true});
    let kind = Defined::new(with_root(json!({"properties": {
        "spec": {"properties": {
            "text": immutable, "set": immutable, "min": {RULES: [starts_at_zero]},
            "ports": {"items": {"properties": {"port": immutable}}},
        }},
        "status": {"properties": {"area": immutable}},
    }})))
    .await;
    let ports = |a, b| json!([{"name": "b", "port": b}, {"name": "a", "port": a}]);
    assert_eq!(kind.apply("v1", "a", "m", json!({"min": 1})).await.faults(), ["spec.min FieldValueInvalid"]);
    kind.apply("v1", "a", "m", json!({"min": 0, "set": [1, 2], "ports": [{"name": "a", "port": 1}]})).await.ok();

    let shapes = kind.at("v1");
    let patch = async |spec| shapes.patch("/a", json!({"spec": spec})).await;
    patch(json!({"min": 2, "text": "first", "set": [2, 1], "ports": ports(1, 2)})).await.ok();
    assert_eq!(
        patch(json!({"min": 1, "text": "second", "set": [2, 3], "ports": ports(3, 2)})).await.faults(),
        ["spec.min", "spec.ports[1].port", "spec.set", "spec.text"].map(|field| format!("{field} FieldValueInvalid"))
    );
    patch(json!({"text": null})).await.ok();
    shapes.patch("/a/status", json!({"status": {"area": 1}})).await.ok();
    assert_eq!(
        shapes.patch("/a/status", json!({"status": {"area": 2}})).await.faults(),
        ["status.area FieldValueInvalid"]
    );
    kind.remove().await;
}

#[tokio::test]
async fn a_new_rule_only_warns_of_a_value_that_stays_as_it_was() {
    let kind = Defined::new(with_spec(json!({}))).await;
    kind.apply("v1", "a", "m", json!({"min": -1, "list": [-1]})).await.ok();
    let positive = json!({RULES: [{"rule": "self > 0", "message": "negative"}]});
    let mut stricter = with_spec(json!({"properties": {"min": positive, "list": {"items": positive}}}));
    kind.set_versions(stricter["versions"].take()).await.ok();
    let shapes = kind.at("v1");
    let patch = async |spec| shapes.patch("/a?dryRun=All", json!({"spec": spec})).await;
    until("the rule is enforced", async || patch(json!({"min": -2})).await.code == 422).await;

    let mut allowed = patch(json!({"max": 1})).await;
    allowed.warnings.sort();
    let warning = |field| format!(r#"299 - "{field}: Invalid value: \"integer\": negative""#);
    assert_eq!((allowed.code, allowed.warnings), (200, vec![warning("spec.list[0]"), warning("spec.min")]));
    assert_eq!(patch(json!({"list": [-1, 1]})).await.faults(), ["spec.list[0] FieldValueInvalid"]);
    kind.remove().await;
}

#[tokio::test]
async fn a_rule_that_does_not_compile_is_refused_with_its_definition() {
    let lab = Lab::new().await;
    let of_spec = |rule: Value| with_spec(json!({RULES: [rule]}));
    let rule = |rule: &str| of_spec(json!({"rule": rule}));
    let with = |field: &str, value: Value| of_spec(json!({"rule": "true", field: value}));
    let of_field = |name: &str, patch: Value| with_spec(json!({"properties": {name: patch}}));
    assert_eq!(lab.try_definition(rule("true")).await.code, 201);
    for (spec, cause) in [
        (rule("self.min <"), "compilation failed"),
        (rule("self.mni > 0"), "undefined field 'mni'"),
        (rule("self.ports.all(p, has(p.nmae))"), "undefined field 'nmae'"),
        (rule("other.min > 0"), "undeclared reference to 'other'"),
        (rule("self.text.shout()"), "undeclared reference to 'shout'"),
        (rule("self.min == 'a'"), "found no matching overload for '_==_' applied to '(int, string)'"),
        (rule("self.min.startsWith('a')"), "found no matching overload for 'startsWith'"),
        (rule("self.text.matches('(')"), ".rule: Invalid value"),
        (rule("self.min + 1"), "must evaluate to a bool"),
        (with_root(json!({RULES: [{"rule": "has(self.metadata.labels)"}]})), "undefined field 'labels'"),
        (with("messageExpression", "self.min".into()), "must evaluate to a string"),
        (with("messageExpression", "'has ' + size(self.list)".into()), "applied to '(string, int)'"),
        (with("message", "a\nb".into()), "must not contain line breaks"),
        (with("reason", "Because".into()), "Unsupported value"),
        (with("fieldPath", ".typo".into()), "must be a valid path"),
        (with("optionalOldSelf", true.into()), "may not be set if oldSelf is not used in rule"),
        (of_field("list", json!({"items": {RULES: [{"rule": "self == oldSelf"}]}})), "uncorrelatable portion"),
        (of_field("min", json!({"default": 0, RULES: [{"rule": "self > 0"}]})), "failed rule: self > 0"),
    ] {
        let answer = lab.try_definition(spec).await;
        assert!(answer.code == 422 && answer.message().contains(cause), "{cause}: {answer:?}");
    }
}
