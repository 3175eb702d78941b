//! Label selectors, as `kubectl get -l` takes them.

use std::collections::BTreeSet;

use crate::names;

/// One term of a selector, such as `mode in (duel, ctf)`.
#[derive(Clone, Debug)]
pub struct LabelRequirement {
    key: String,
    operator: Operator,
}

#[derive(Clone, Debug)]
enum Operator {
    Exists,
    DoesNotExist,
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    GreaterThan(i64),
    LessThan(i64),
}

/// Splits at the commas outside parentheses.
pub fn label_terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut in_set = false;
    let terms = selector.split(move |c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    });
    terms.filter(|_| !selector.trim().is_empty())
}

impl LabelRequirement {
    pub fn parse(term: &str) -> Result<Self, &'static str> {
        let (key, operator) = match term.strip_prefix('!') {
            Some(key) => (key.trim(), Operator::DoesNotExist),
            None => {
                let end = term.find(|c: char| c.is_whitespace() || "=!<>(".contains(c));
                let (key, rest) = term.split_at(end.unwrap_or(term.len()));
                (key, Operator::parse(rest.trim())?)
            }
        };
        names::check_label_key(key).map(|()| Self { key: key.into(), operator })
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    /// `label` is the value that an object has for [`Self::key`].
    pub fn holds(&self, label: Option<&String>) -> bool {
        self.operator.holds(label)
    }
}

impl Operator {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let value = |text: &str| names::check_label_value(text.trim()).map(|()| text.trim().into());
        let number = |text: &str| text.trim().parse().map_err(|_| "expected an integer");
        let set = |text: &str| {
            let inner = text.trim().strip_prefix('(').and_then(|text| text.strip_suffix(')'));
            inner.ok_or("expected values in parentheses")?.split(',').map(value).collect()
        };
        if text.is_empty() {
            Ok(Self::Exists)
        } else if let Some(rest) = text.strip_prefix("==").or(text.strip_prefix('=')) {
            Ok(Self::In([value(rest)?].into()))
        } else if let Some(rest) = text.strip_prefix("!=") {
            Ok(Self::NotIn([value(rest)?].into()))
        } else if let Some(rest) = text.strip_prefix("in") {
            Result::map(set(rest), Self::In)
        } else if let Some(rest) = text.strip_prefix("notin") {
            Result::map(set(rest), Self::NotIn)
        } else if let Some(rest) = text.strip_prefix('>') {
            number(rest).map(Self::GreaterThan)
        } else if let Some(rest) = text.strip_prefix('<') {
            number(rest).map(Self::LessThan)
        } else {
            Err("expected one of: in, notin, =, ==, !=, >, <")
        }
    }

    fn holds(&self, label: Option<&String>) -> bool {
        let number = || label?.parse::<i64>().ok();
        match self {
            Self::Exists => label.is_some(),
            Self::DoesNotExist => label.is_none(),
            Self::In(values) => label.is_some_and(|label| values.contains(label)),
            Self::NotIn(values) => label.is_none_or(|label| !values.contains(label)),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}
