//! The fields in which two states of an object differ.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{FieldSet, Layout};

#[derive(Default)]
pub(super) struct Comparison {
    /// Added, or given another value.
    pub(super) written: FieldSet,
    pub(super) removed: FieldSet,
}

impl Comparison {
    pub(super) fn between(old: &Value, new: &Value, layout: &Layout) -> Self {
        Self::at_one_path(&[old], &[new], layout)
    }

    /// A path usually holds one value or none. But an update may repeat a key in a built-in list,
    /// such as a container's `env`, and those items then count as one indivisible field.
    fn at_one_path<'a>(old: &[&'a Value], new: &[&'a Value], layout: &'a Layout) -> Self {
        let mut comparison = Self::default();
        if old == new {
            return comparison;
        }
        let sides = [old, new].map(|values| match values {
            [only] => layout.split(only),
            _ => None,
        });
        comparison.removed.includes_self = new.is_empty();
        comparison.written.includes_self = !new.is_empty() && sides.iter().any(Option::is_none);

        let mut inside = BTreeMap::new();
        for (side, parts) in sides.into_iter().enumerate() {
            for part in parts.into_iter().flatten().filter(|part| !part.value.is_null()) {
                let (values, _) = inside.entry(part.element).or_insert(([Vec::new(), Vec::new()], part.layout));
                values[side].push(part.value);
            }
        }
        for (element, ([old, new], layout)) in inside {
            let Self { written, removed } = Self::at_one_path(&old, &new, layout);
            comparison.written.add(element.clone(), written);
            comparison.removed.add(element, removed);
        }
        comparison
    }
}
