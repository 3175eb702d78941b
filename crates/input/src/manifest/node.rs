//! A JSON value with the lines that its parts stood on.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

pub(super) struct Node {
    pub(super) value: Value,
    pub(super) lines: Lines,
}

#[derive(Debug, Default)]
pub(super) struct Lines {
    pub(super) first: u64,
    /// By key, or by index.
    parts: Vec<(String, Lines)>,
}

impl Lines {
    pub(super) fn at(first: u64) -> Self {
        Self { first, parts: Vec::new() }
    }

    /// The line of the innermost part on the path that has one.
    pub(super) fn of(&self, mut path: impl Iterator<Item = String>) -> u64 {
        let part = path.next().and_then(|step| self.parts.iter().rfind(|(name, _)| *name == step));
        part.map_or(self.first, |(_, part)| part.of(path))
    }

    pub(super) fn take(&mut self, step: &str) -> Self {
        // An item is where its index says, which spares a long list the search.
        let index = step.parse().ok().or_else(|| self.parts.iter().position(|(name, _)| name == step));
        index.and_then(|index| self.parts.get_mut(index)).map_or(Self::at(self.first), |(_, part)| std::mem::take(part))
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

impl Unplaced {
    fn new(value: impl Into<Value>, parts: Vec<(String, Lines)>) -> Self {
        Self(Node { value: value.into(), lines: Lines { first: 0, parts } })
    }
}

impl<'de> Deserialize<'de> for Unplaced {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyValue)
    }
}

struct AnyValue;

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {$(
        fn $visit<E>(self, scalar: $type) -> Result<Unplaced, E> {
            Ok(Unplaced::new(scalar, Vec::new()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyValue {
    type Value = Unplaced;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Unplaced, E> {
        Ok(Unplaced::new(Value::Null, Vec::new()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Unplaced, A::Error> {
        let (mut items, mut parts) = (Vec::new(), Vec::new());
        while let Some(Node { value, lines }) = source.next_element()? {
            parts.push((items.len().to_string(), lines));
            items.push(value);
        }
        Ok(Unplaced::new(items, parts))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Unplaced, A::Error> {
        let (mut fields, mut parts) = (Map::new(), Vec::new());
        while let Some((name, Node { value, lines })) = source.next_entry::<String, _>()? {
            parts.push((name.clone(), lines));
            fields.insert(name, value);
        }
        Ok(Unplaced::new(fields, parts))
    }
}
