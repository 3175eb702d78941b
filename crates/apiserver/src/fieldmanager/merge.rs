//! What an apply does to the object: it lays a configuration over it, and drops what was given up.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

use super::{
    FieldSet, Layout,
    layout::{Part, join},
};

/// The applied parts come in their own order, and the others keep their places among them.
pub(super) fn overlay(live: &Value, applied: &Value, layout: &Layout) -> Value {
    let (existing, wanted) = match (layout.split(live), layout.split(applied)) {
        (Some(existing), Some(wanted)) => (existing, wanted),
        // An applied null leaves the contents alone, since they may be other managers'.
        (Some(existing), None) if applied.is_null() && !existing.is_empty() => return live.clone(),
        _ => return applied.clone(),
    };
    let before: BTreeMap<_, _> = existing.iter().map(|part| (&part.element, part.value)).collect();
    let merged = |part: &Part| {
        let live = before.get(&part.element).copied().unwrap_or(&Value::Null);
        (part.element.clone(), overlay(live, part.value, part.layout))
    };
    let rank: BTreeMap<_, _> = wanted.iter().enumerate().map(|(rank, part)| (&part.element, rank)).collect();
    // The applied parts that exist already. Each brings along the new ones that precede it.
    let mut anchors: VecDeque<_> =
        (0..wanted.len()).filter(|&rank| before.contains_key(&wanted[rank].element)).collect();

    let mut parts = Vec::new();
    let mut placed = 0;
    for part in &existing {
        match rank.get(&part.element) {
            None => parts.push((part.element.clone(), part.value.clone())),
            Some(&rank) if anchors.front() == Some(&rank) => {
                anchors.pop_front();
                parts.extend(wanted[placed..=rank].iter().map(merged));
                placed = rank + 1;
            }
            Some(_) => {}
        }
    }
    parts.extend(wanted[placed..].iter().map(merged));
    join(applied, parts)
}

/// Drops what a manager `had` and nobody has `kept`, along with everything inside it.
pub(super) fn prune(value: &Value, layout: &Layout, had: &FieldSet, kept: &FieldSet) -> Value {
    let Some(parts) = layout.split(value).filter(|_| !had.is_empty()) else { return value.clone() };
    let survivor = |part: Part| {
        let (had, kept) = (had.child(&part.element), kept.child(&part.element));
        let holds = |set: &FieldSet| if part.is_declared { !set.is_empty() } else { set.includes_self };
        (!holds(had) || holds(kept)).then(|| (part.element, prune(part.value, part.layout, had, kept)))
    };
    join(value, parts.into_iter().filter_map(survivor))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn applied_items_take_their_order_and_the_rest_stay_put() {
        let list = |letters: &str| letters.chars().map(|letter| json!(letter)).collect::<Value>();
        for (live, applied, expected) in
            [("x", "a", "xa"), ("ax", "na", "nax"), ("axb", "anb", "axnb"), ("axb", "ba", "xba"), ("aax", "a", "ax")]
        {
            assert_eq!(overlay(&list(live), &list(applied), &Layout::Set), list(expected), "{applied} over {live}");
        }
    }
}
