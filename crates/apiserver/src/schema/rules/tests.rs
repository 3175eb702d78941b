//! The limits, and what only this server refuses. The conformance tests have the meaning of rules.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::expression::MAX_DEPTH;
use crate::schema::Schema;

/// The messages for a definition with this rule, or else for the object.
fn messages(rule: &str, object: Value) -> Vec<String> {
    let list = json!({"type": "array", "items": {"type": "integer"}});
    let mut set = list.clone();
    set["x-kubernetes-list-type"] = "set".into();
    let source = json!({
        "type": "object", "x-kubernetes-validations": [{"rule": rule}],
        "properties": {"text": {"type": "string"}, "list": list, "set": set},
    });
    let mut errors = Vec::new();
    let schema = Schema::compile(&source, "schema", &mut errors);
    if errors.is_empty() {
        schema.check_rules(&object, None, &mut errors);
    }
    errors.into_iter().map(|error| error.message).collect()
}

#[test]
fn a_rule_that_would_take_too_much_time_or_memory_runs_out_of_budget() {
    let numbers = Vec::from_iter(0..3000);
    let object = json!({"text": "a".repeat(1 << 20), "list": numbers, "set": numbers});
    let doubling = format!("[self.text]{}.size() > 0", ".map(a, a + a + a + a)".repeat(12));
    let many_nodes = vec!["true"; 400].join(" || ");
    for rule in [
        "self.text.replace('', self.text).size() > 0",
        "self.list.map(n, 'x').join(self.text).size() > 0",
        "self.list.map(n, self.text).size() > 0",
        "self.list.all(n, self.?text.hasValue())",
        "sets.contains(self.list, self.set)",
        "self.set == self.list.map(n, 2999 - n)",
        "self.text.findAll('a').size() > 0",
        "self.text.matches('(a{100}){100}b')",
        "self.text.indexOf(self.text + 'b') < 0",
        "self.list.all(n, !''.matches('a' + string(n)))",
        "self.list.all(n, size(self.text) > 0) || true",
        &format!("self.list.all(a, self.list.all(b, {many_nodes}))"),
        &doubling,
    ] {
        let messages = messages(rule, object.clone());
        assert!(matches!(&messages[..], [only] if only.contains("the budget of")), "{rule}: {messages:?}");
    }
}

#[test]
fn a_budget_that_runs_out_where_no_rule_applies_still_fails_the_write() {
    let mut source = json!({"type": "string"});
    let mut object = json!("a".repeat(3 << 20));
    for _ in 0..30 {
        source = json!({"type": "object", "properties": {"f": source}, "x-kubernetes-validations": [{"rule": "self == oldSelf"}]});
        object = json!({"f": object});
    }
    let mut errors = Vec::new();
    Schema::compile(&source, "schema", &mut errors).check_rules(&object, None, &mut errors);
    assert!(matches!(&errors[..], [only] if only.message.contains("the budget of")), "{errors:?}");
}

#[test]
fn a_loop_over_a_long_list_pays_only_for_what_it_reads() {
    let rule = "self.list.filter(n, self.list[n] < size(self.list) && has(self.text)).size() == 5000";
    assert_eq!(messages(rule, json!({"text": "a".repeat(1 << 20), "list": Vec::from_iter(0..5000)})), [""; 0]);
}

#[test]
fn every_way_to_nest_is_bounded_and_fits_the_stack() {
    let ways = [
        ("(", ")"),
        ("[", "]"),
        ("{1: ", "}"),
        ("dyn(", ")"),
        ("true ? 1 : ", ""),
        ("", " + 1"),
        ("", ".a"),
        ("", "[0]"),
        ("", ".trim()"),
        ("[1].map(a, ", ")"),
        ("-(", ")"),
    ];
    for (open, close) in ways {
        let is_refused = |depth| {
            let rule = format!("dyn({}dyn(1){}) != null", open.repeat(depth), close.repeat(depth));
            messages(&rule, json!({})).iter().any(|message| message.contains("compilation failed"))
        };
        let deepest = (10..=usize::from(MAX_DEPTH)).rev().step_by(4).find(|depth| !is_refused(*depth));
        assert!(deepest.is_some_and(|depth| depth < MAX_DEPTH.into()), "{open}{close}: {deepest:?}");
        assert!(is_refused(8000 / (open.len() + close.len())), "{open}{close}");
    }
}

#[test]
fn what_is_not_implemented_or_too_long_is_refused_by_name() {
    for (rule, cause) in [
        ("isURL(self.text)", "does not implement the function 'isURL'"),
        (
            "format.dns1123Label().validate(self.text).hasValue()",
            "does not implement the function 'format.dns1123Label'",
        ),
        (&format!("'{}' != ''", "a".repeat(9000)), "may have 8192 bytes"),
    ] {
        let messages = messages(rule, json!({}));
        assert!(messages[0].contains(cause), "{messages:?}");
    }
}

#[test]
fn the_rules_of_one_schema_share_a_size_and_its_defaults_a_budget() {
    let first_error = |field: Value| {
        let properties: Value = (0..40).map(|number| (format!("f{number}"), field.clone())).collect();
        let mut errors = Vec::new();
        Schema::compile(&json!({"type": "object", "properties": properties}), "schema", &mut errors);
        errors.remove(0).message
    };
    let rule = json!({"rule": format!("self != '{}'", "a".repeat(8000))});
    assert!(first_error(json!({"type": "string", "x-kubernetes-validations": [rule]})).contains("bytes in all"));
    let rule = json!({"rule": "self.indexOf(self) == 0"});
    let field = json!({"type": "string", "default": "a".repeat(16_000), "x-kubernetes-validations": [rule]});
    assert!(first_error(field).contains("the budget of"));
}

const TOKENS: &str = r"(self|\.text|\.list|\.\?set|oldSelf|\(|\)|\[|\]|\{|\}|,|:|\?|\.|1|1u|-|'é'|b''| \+ | == | in |!|\.all\(a,|has\(|size|\\|@){1,12}";

proptest! {
    #[test]
    fn no_text_panics(rule in TOKENS) {
        for message in messages(&rule, json!({"text": "é", "list": [1], "set": []})) {
            prop_assert!(!message.contains("the interpreter failed"), "{message}");
        }
    }
}
