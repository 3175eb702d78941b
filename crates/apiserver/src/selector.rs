//! Label and field selectors.

use std::cell::LazyCell;

use regatta_conventions::labels::{LabelRequirement, label_terms};
use serde_json::Value;

use crate::{
    json,
    resource_ids::{EVENTS, NODES},
    status_error::{self, ApiResult},
    store::Object,
};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";
/// Each is tested against every object that is listed or changed.
const MAX_TERMS: usize = 256;

/// Which objects a list, watch or collection delete is about.
#[derive(Clone, Debug, Default)]
pub(crate) struct Selector {
    labels: Vec<LabelRequirement>,
    fields: Vec<FieldRequirement>,
}

#[derive(Clone, Debug)]
struct FieldRequirement {
    field: String,
    value: String,
    equal: bool,
}

impl Selector {
    pub(crate) fn parse(labels: &str, fields: &str) -> ApiResult<Self> {
        if label_terms(labels).count() + field_terms(fields).count() > MAX_TERMS {
            return Err(status_error::bad_request(format!("selectors may have at most {MAX_TERMS} requirements")));
        }
        let labels = label_terms(labels).map(|term| {
            LabelRequirement::parse(term.trim())
                .map_err(|why| status_error::bad_request(format!("unable to parse requirement {term:?}: {why}")))
        });
        let fields = field_terms(fields).map(|term| {
            let invalid =
                || status_error::bad_request(format!("invalid selector: '{fields}'; can't understand '{term}'"));
            FieldRequirement::parse(term).ok_or_else(invalid)
        });
        Ok(Self { labels: labels.collect::<ApiResult<_>>()?, fields: fields.collect::<ApiResult<_>>()? })
    }

    /// Refuses fields other than the name, the namespace and those in `selectable`.
    pub(crate) fn check_fields(&self, selectable: &[String]) -> ApiResult<()> {
        let known = |field: &String| field == NAME || field == NAMESPACE || selectable.contains(field);
        match self.fields.iter().map(|requirement| &requirement.field).find(|field| !known(field)) {
            Some(field) => Err(status_error::bad_request(format!("field label not supported: {field}"))),
            None => Ok(()),
        }
    }

    /// The one name that can match, if the selector fixes it.
    pub(crate) fn name(&self) -> Option<&str> {
        let requirement = self.fields.iter().find(|requirement| requirement.equal && requirement.field == NAME)?;
        Some(&requirement.value)
    }

    pub(crate) fn only_named(&mut self, name: &str) {
        self.fields.insert(0, FieldRequirement { field: NAME.into(), value: name.into(), equal: true });
    }

    pub(crate) fn matches(&self, object: &Object) -> bool {
        let body = LazyCell::new(|| object.value());
        let field_holds = |requirement: &FieldRequirement| {
            let same = match requirement.field.as_str() {
                NAME => object.key.name == requirement.value,
                NAMESPACE => object.key.namespace == requirement.value,
                field => field_text(&object.key.resource, &body, field) == requirement.value,
            };
            same == requirement.equal
        };
        self.labels.iter().all(|requirement| requirement.holds(object.meta.labels.get(requirement.key())))
            && self.fields.iter().all(field_holds)
    }
}

fn field_text(resource: &str, object: &Value, field: &str) -> String {
    match (resource, field, json::at(object, field)) {
        (EVENTS, "source", source) => json::plain(&source["component"]),
        (NODES, "spec.unschedulable", Value::Null) => "false".into(),
        (_, _, value) => json::plain(value),
    }
}

/// Splits at the commas that no backslash escapes.
fn field_terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut escaped = false;
    let terms = selector.split(move |c| {
        let splits = c == ',' && !escaped;
        escaped = c == '\\' && !escaped;
        splits
    });
    terms.filter(|term| !term.is_empty())
}

impl FieldRequirement {
    fn parse(term: &str) -> Option<Self> {
        let (left, right) = term.split_once('=')?;
        let (field, escaped, equal) = match left.strip_suffix('!') {
            Some(field) => (field, right, false),
            None => (left, right.strip_prefix('=').unwrap_or(right), true),
        };
        let mut value = String::new();
        let mut characters = escaped.chars();
        while let Some(c) = characters.next() {
            value.push(match c {
                '\\' => characters.next().filter(|next| matches!(next, '\\' | ',' | '='))?,
                '=' => return None,
                c => c,
            });
        }
        Some(Self { field: field.into(), value, equal })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::store::Key;

    fn selects(labels: &str, fields: &str) -> bool {
        let value = json!({
            "metadata": {"labels": {"tier": "web", "rank": "3"}},
            "spec": {"node": "a,b", "size": 2},
        });
        let object = Object::encode(Key::new("things", "games", "one"), value, 1).unwrap();
        Selector::parse(labels, fields).unwrap().matches(&object)
    }

    #[test]
    fn every_label_operator_selects() {
        for yes in ["", "tier", "!x", "tier == web", "x!=y", "tier in (a, web),rank>2", "rank<4"] {
            assert!(selects(yes, ""), "{yes}");
        }
        for no in ["x", "!tier", "tier=", "x=", "tier notin (web)", "tier>1", "tier,x"] {
            assert!(!selects(no, ""), "{no}");
        }
    }

    #[test]
    fn fields_compare_as_text_and_a_missing_one_is_empty() {
        assert!(selects("", r"metadata.name==one,spec.node=a\,b,spec.size=2,spec.none="));
        assert!(!selects("", "metadata.namespace!=games"));
    }

    #[test]
    fn malformed_selectors_are_refused() {
        for labels in ["a,", "a b", "a in b", "a in (b", "a=b=c", "=b", "a>b", "!a=b"] {
            assert!(Selector::parse(labels, "").is_err(), "{labels}");
        }
        for fields in ["a", "a=b=c", r"a=\b"] {
            assert!(Selector::parse("", fields).is_err(), "{fields}");
        }
    }

    #[test]
    fn only_so_many_requirements_are_taken() {
        let terms = |count| vec!["a=b"; count].join(",");
        assert!(Selector::parse(&terms(MAX_TERMS - 1), &terms(1)).is_ok());
        assert_eq!(Selector::parse(&terms(MAX_TERMS), &terms(1)).unwrap_err().code, 400);
    }

    /// A requirement as text, and whether the labels of `selects` meet it.
    fn requirement() -> impl Strategy<Value = (String, bool)> {
        ("tier|rank|in|x\\.io/notin", "web|3|in|", "web|4", 0..6u8, 0..9u8, " {0,2}").prop_map(
            |(key, a, b, n, operator, gap)| {
                let label =
                    [("tier", "web"), ("rank", "3")].into_iter().find(|(name, _)| *name == key).map(|(_, value)| value);
                let (is_a, is_b) = (label == Some(&a), label == Some(&b));
                let (text, holds) = match operator {
                    0 => (key, label.is_some()),
                    1 => (format!("!_{key}"), label.is_none()),
                    2 => (format!("{key}_=_{a}"), is_a),
                    3 => (format!("{key}_==_{a}"), is_a),
                    4 => (format!("{key}_!=_{a}"), !is_a),
                    5 => (format!("{key} in_(_{a}_,_{b})"), is_a || is_b),
                    6 => (format!("{key} notin_({a},{b}_)"), !is_a && !is_b),
                    7 => (format!("{key}_>_{n}"), key == "rank" && 3 > n),
                    _ => (format!("{key}_<_{n}"), key == "rank" && 3 < n),
                };
                (format!("_{text}_").replace('_', &gap), holds)
            },
        )
    }

    proptest! {
        #[test]
        fn no_text_makes_the_parsers_panic(text in r"([aé1 ,()=!<>\\/]|in|notin){0,12}") {
            let _ = (Selector::parse(&text, ""), Selector::parse("", &text));
        }

        #[test]
        fn a_label_selector_holds_when_each_requirement_does(requirements in prop::collection::vec(requirement(), 0..4)) {
            let (texts, holds): (Vec<_>, Vec<_>) = requirements.into_iter().unzip();
            prop_assert_eq!(selects(&texts.join(","), ""), !holds.contains(&false));
        }

        #[test]
        fn any_value_survives_escaping_in_a_field_selector(value in r"[aé ,=!\\]{0,8}", operator in "=|==") {
            let escaped = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
            let selector = Selector::parse("", &format!("{NAME}!={escaped},{NAME}{operator}{escaped},a=b")).unwrap();
            prop_assert_eq!((selector.name(), selector.fields.len()), (Some(&*value), 3));
        }
    }
}
