//! A JSON value with the lines that its parts stood on.
//!
//! Merge keys and repeated keys are resolved here. The parser's own merging reads a mapping again at each level.

use std::{collections::BTreeMap, fmt};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use crate::{error::Error, quote::duplicate_key};

pub(crate) struct Node {
    pub(crate) value: Value,
    pub(crate) lines: Lines,
    /// The first key in it that repeats another, and its line. The last one counts.
    pub(crate) repeated_key: Option<(u64, String)>,
}

impl Node {
    pub(crate) fn new(value: Value, lines: Lines) -> Self {
        Self { value, lines, repeated_key: None }
    }

    pub(crate) fn check_unique_keys(&self) -> Result<(), Error> {
        match &self.repeated_key {
            Some((line, key)) => Err(Error::new(*line, duplicate_key(key))),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Lines {
    pub(crate) first: u64,
    /// By key, or by index.
    parts: BTreeMap<String, Lines>,
}

impl Lines {
    pub(crate) fn at(first: u64) -> Self {
        Self { first, parts: BTreeMap::new() }
    }

    /// The line of the innermost part on the path that has one.
    pub(crate) fn of(&self, mut path: impl Iterator<Item = String>) -> u64 {
        let part = path.next().and_then(|step| self.parts.get(&step));
        part.map_or(self.first, |part| part.of(path))
    }

    pub(crate) fn take(&mut self, step: &str) -> Self {
        self.parts.remove(step).unwrap_or(Self::at(self.first))
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value: Unplaced(mut node), referenced, .. } = Spanned::deserialize(deserializer)?;
        node.lines.first = referenced.line();
        Ok(node)
    }
}

/// A node that has yet to learn its own line.
struct Unplaced(Node);

impl<'de> Deserialize<'de> for Unplaced {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue).map(Self)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, scalar: $type) -> Result<Node, E> {
            Ok(Node::new(scalar.into(), Lines::default()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    /// kubectl sends `2.0` as `2`.
    fn visit_f64<E>(self, number: f64) -> Result<Node, E> {
        let is_whole = number.fract() == 0.0 && number.abs() < 2f64.powi(53);
        Ok(Node::new(if is_whole { (number as i64).into() } else { number.into() }, Lines::default()))
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::new(Value::Null, Lines::default()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        let mut lines = Lines::default();
        let mut repeated_key = None;
        while let Some(item) = source.next_element::<Node>()? {
            lines.parts.insert(items.len().to_string(), item.lines);
            items.push(item.value);
            repeated_key = repeated_key.or(item.repeated_key);
        }
        Ok(Node { value: items.into(), lines, repeated_key })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Node, A::Error> {
        let mut fields = Map::new();
        let mut lines = Lines::default();
        let mut repeated_key = None;
        let mut merged = Vec::new();
        while let Some(key) = source.next_key::<Spanned<String>>()? {
            if is_merge_key(&key) {
                let sources = source.next_value::<MergeSources>()?;
                merged.extend(sources.mappings);
                repeated_key = repeated_key.or(sources.repeated_key);
                continue;
            }
            let field = source.next_value::<Node>()?;
            let repeat = fields.contains_key(&key.value).then(|| (key.referenced.line(), key.value.clone()));
            repeated_key = repeated_key.or(repeat).or(field.repeated_key);
            lines.parts.insert(key.value.clone(), field.lines);
            fields.insert(key.value, field.value);
        }
        // A mapping's own keys win, and then the earliest that was merged.
        for (name, value) in merged.into_iter().flatten() {
            fields.entry(name).or_insert(value);
        }
        Ok(Node { value: fields.into(), lines, repeated_key })
    }
}

/// In quotes it is an ordinary key, and takes more room.
fn is_merge_key(key: &Spanned<String>) -> bool {
    key.value == "<<" && key.defined.span().len() == 2
}

/// What follows `<<`.
struct MergeSources {
    mappings: Vec<Map<String, Value>>,
    repeated_key: Option<(u64, String)>,
}

impl<'de> Deserialize<'de> for MergeSources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Node { value, repeated_key, .. } = Node::deserialize(deserializer)?;
        let mapping = |value| match value {
            Value::Object(fields) => Ok(fields),
            Value::Null => Ok(Map::new()),
            _ => Err(de::Error::custom("`<<` takes a mapping, or a list of mappings")),
        };
        let mappings = match value {
            Value::Array(items) => items.into_iter().map(mapping).collect::<Result<_, D::Error>>()?,
            one => vec![mapping(one)?],
        };
        Ok(Self { mappings, repeated_key })
    }
}
