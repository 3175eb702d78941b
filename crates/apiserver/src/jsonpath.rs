//! The part of JSONPath that printer columns use.

use serde_json::Value;

use crate::json::{self, items};

/// A path of `.field`, `['field']`, `[0]`, `[*]` and `[?(@.field=="text")]` segments.
#[derive(Debug)]
pub(crate) struct JsonPath(Vec<Segment>);

#[derive(Debug)]
enum Segment {
    Field(String),
    Index(usize),
    Each,
    Where { field: String, equals: String },
}

impl JsonPath {
    pub(crate) fn parse(mut text: &str) -> Option<Self> {
        let mut segments = Vec::new();
        while !text.is_empty() {
            let (segment, rest) = match text.strip_prefix('.') {
                Some(rest) => field(rest)?,
                None => {
                    let (inside, rest) = text.strip_prefix('[')?.split_once(']')?;
                    (subscript(inside)?, rest)
                }
            };
            segments.push(segment);
            text = rest;
        }
        Some(Self(segments))
    }

    /// The first value that the path leads to, which is all that a column shows.
    pub(crate) fn first<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        let mut found = vec![root];
        for segment in &self.0 {
            found = found.into_iter().flat_map(|value| segment.follow(value)).collect();
        }
        found.first().copied()
    }
}

impl Segment {
    fn follow<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        match self {
            Self::Field(name) => value.get(name).into_iter().collect(),
            Self::Index(index) => value.get(index).into_iter().collect(),
            Self::Each => items(value).iter().collect(),
            Self::Where { field, equals } => {
                items(value).iter().filter(|item| json::at(item, field) == equals).collect()
            }
        }
    }
}

fn field(text: &str) -> Option<(Segment, &str)> {
    let mut escaped = false;
    let end = text.find(|c| {
        let ends = matches!(c, '.' | '[') && !escaped;
        escaped = c == '\\';
        ends
    });
    let (name, rest) = text.split_at(end.unwrap_or(text.len()));
    (!matches!(name, "" | "*")).then(|| (Segment::Field(name.replace('\\', "")), rest))
}

fn subscript(text: &str) -> Option<Segment> {
    if text == "*" {
        Some(Segment::Each)
    } else if let Some(filter) = text.strip_prefix("?(@.") {
        let (field, equals) = filter.strip_suffix(')')?.split_once("==")?;
        Some(Segment::Where { field: field.trim().into(), equals: unquote(equals.trim())?.into() })
    } else if let Some(name) = unquote(text) {
        Some(Segment::Field(name.replace('\\', "")))
    } else {
        text.parse().ok().map(Segment::Index)
    }
}

fn unquote(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_step_finds_its_value() {
        let root = json!({"a.b": 1, "list": [{"type": "x"}, {"type": "y", "n": 1}]});
        for path in [r".a\.b", "['a.b']", ".list[1].n", ".list[*].n", ".list[?(@.type == 'y')].n"] {
            assert_eq!(JsonPath::parse(path).unwrap().first(&root), Some(&json!(1)), "{path}");
        }
    }

    #[test]
    fn other_syntax_is_refused() {
        for path in ["a", "..a", ".*", ".a[1:2]", ".a[?(@.n>1)]", ".a["] {
            assert!(JsonPath::parse(path).is_none(), "{path}");
        }
    }

    proptest! {
        #[test]
        fn a_path_finds_the_value_that_was_placed_at_its_end(segments in prop::collection::vec((0..5u8, "[aé. -]{1,3}", 0..3usize), 0..5)) {
            let (mut path, mut root) = (String::new(), json!("found"));
            for (form, name, index) in segments {
                let after_others = |item| Value::from_iter(vec![json!({"type": "other"}); index].into_iter().chain([item]));
                let (segment, parent) = match form {
                    0 => (format!(".{}", name.replace('.', r"\.")), json!({name: root})),
                    1 => (format!("['{name}']"), json!({name: root})),
                    2 => (format!("[{index}]"), after_others(root)),
                    3 => ("[*].v".into(), after_others(json!({"v": root}))),
                    _ => (format!("[?(@.type==\"{name}\")].v"), after_others(json!({"type": name, "v": root}))),
                };
                (path, root) = (segment + &path, parent);
            }
            prop_assert_eq!(JsonPath::parse(&path).unwrap().first(&root), Some(&json!("found")), "{}", path);
        }

        #[test]
        fn no_text_makes_it_panic(text in r#"([aé0.*'"\[\]\\)]|\[\?\(@\.|==|\)\]){0,10}"#, root in crate::arbitrary::json("a|é")) {
            let _ = JsonPath::parse(&text).map(|path| path.first(&root));
        }
    }
}
