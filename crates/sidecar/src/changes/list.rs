//! Changes to a list. The refusals are worded as Agones' clients expect.

use std::collections::BTreeSet;

use regatta_model::List;

/// Its parts apply in the order of the fields. It names single values, so that those of others stay.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ListEdit {
    remove: BTreeSet<String>,
    capacity: Option<i64>,
    add: Vec<String>,
}

impl ListEdit {
    pub(crate) fn adding(value: &str, name: &str, list: &List) -> Result<Self, String> {
        let (capacity, size) = (list.capacity, list.values.len());
        if size >= max_values(capacity) {
            Err(format!("out of range. No available capacity. Current Capacity: {capacity}, List Size: {size}"))
        } else if list.values.iter().any(|held| held == value) {
            Err(format!("already exists. Value: {value} already in List: {name}"))
        } else {
            Ok(Self { add: vec![value.into()], ..Self::default() })
        }
    }

    pub(crate) fn removing(value: &str, name: &str, list: &List) -> Result<Self, String> {
        if list.values.iter().any(|held| held == value) {
            Ok(Self { remove: [value.into()].into(), ..Self::default() })
        } else {
            Err(format!("not found: value {value} not in list {name}"))
        }
    }

    /// Gives `list` this capacity, or as many of these values as fit, or both.
    pub(crate) fn setting(capacity: Option<i64>, values: Option<&[String]>, list: &List) -> Result<Self, String> {
        let limit = List::MAX_CAPACITY;
        if let Some(capacity) = capacity.filter(|capacity| !(0..=limit).contains(capacity)) {
            return Err(format!("out of range. Capacity must be within range [0,{limit}]. Found Capacity: {capacity}"));
        }
        let values = values.unwrap_or(&list.values);
        let wanted: BTreeSet<_> = values.iter().collect();
        let (mut held, unwanted): (BTreeSet<_>, _) = list.values.iter().partition(|value| wanted.contains(value));
        let room = max_values(capacity.unwrap_or(list.capacity)).saturating_sub(held.len());
        let add = values.iter().filter(|value| held.insert(value)).take(room).cloned().collect();
        Ok(Self { remove: unwanted.into_iter().cloned().collect(), capacity, add })
    }

    /// Returns whether there was room for every value to be added.
    pub(crate) fn apply(&self, list: &mut List) -> bool {
        list.values.retain(|value| !self.remove.contains(value));
        if let Some(capacity) = self.capacity {
            list.values.truncate(max_values(capacity));
        }
        self.apply_without_truncating(list)
    }

    /// Like [`apply`](Self::apply), but a lower capacity removes nothing. Of seats, the last may be for a player who is on the way.
    pub(crate) fn apply_without_truncating(&self, list: &mut List) -> bool {
        list.values.retain(|value| !self.remove.contains(value));
        list.capacity = self.capacity.unwrap_or(list.capacity);
        let held: BTreeSet<_> = list.values.iter().collect();
        let new: Vec<_> = self.add.iter().filter(|value| !held.contains(value)).collect();
        let room = max_values(list.capacity).saturating_sub(list.values.len());
        list.values.extend(new.iter().take(room).map(|&value| value.clone()));
        new.len() <= room
    }

    pub(super) fn coalesce(&mut self, next: Self) -> Option<Self> {
        // A new capacity cuts the list as it stands at that moment.
        if self.capacity.or(next.capacity).is_some() {
            return Some(next);
        }
        self.add.retain(|value| !next.remove.contains(value) && !next.add.contains(value));
        self.add.extend(next.add);
        self.remove.extend(next.remove);
        None
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &String> {
        self.remove.iter().chain(&self.add)
    }
}

fn max_values(capacity: i64) -> usize {
    capacity.try_into().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*};

    use super::*;

    /// Each letter is one value.
    fn values(letters: &str) -> Vec<String> {
        letters.chars().map(String::from).collect()
    }

    fn list(letters: &str, capacity: i64) -> List {
        serde_json::from_value(serde_json::json!({"values": values(letters), "capacity": capacity})).unwrap()
    }

    #[test]
    fn setting_keeps_the_order_of_kept_values_and_cuts_to_the_capacity() {
        for (capacity, letters, expected) in [
            (Some(1000), None, list("abc", 1000)),
            (Some(2), None, list("ab", 2)),
            (None, Some(""), list("", 4)),
            (None, Some("xcxa"), list("acx", 4)),
            (None, Some("vwxyz"), list("vwxy", 4)),
            (Some(1), Some("xc"), list("c", 1)),
        ] {
            let mut edited = list("abc", 4);
            assert!(ListEdit::setting(capacity, letters.map(values).as_deref(), &edited).unwrap().apply(&mut edited));
            assert_eq!(edited, expected);
        }
    }

    #[test]
    fn a_full_list_is_named_before_a_duplicate() {
        assert!(ListEdit::adding("a", "l", &list("a", 1)).unwrap_err().starts_with("out of range"));
        assert!(ListEdit::adding("a", "l", &list("a", 2)).unwrap_err().starts_with("already exists"));
    }

    #[test]
    fn values_that_others_added_meanwhile_stay() {
        let edit = ListEdit::setting(None, Some(&values("bxy")), &list("ab", 4)).unwrap();
        for (mut stored, fits, expected) in
            [(list("abm", 4), true, "bmxy"), (list("abx", 4), true, "bxy"), (list("abmn", 4), false, "bmnx")]
        {
            assert_eq!(edit.apply(&mut stored), fits);
            assert_eq!(stored.values, values(expected));
        }
    }

    proptest! {
        #[test]
        fn merged_edits_end_where_the_separate_ones_do(
            calls in vec((0..3, option::weighted(0.3, 0..6i64), vec(0..6u8, 1..5)), 0..20),
        ) {
            let (mut separate, mut merged) = (list("012", 4), Vec::<ListEdit>::new());
            for (call, capacity, digits) in calls {
                let digits: Vec<_> = digits.iter().map(u8::to_string).collect();
                let decided = match call {
                    0 => ListEdit::adding(&digits[0], "l", &separate),
                    1 => ListEdit::removing(&digits[0], "l", &separate),
                    _ => ListEdit::setting(capacity, Some(&digits), &separate),
                };
                if let Ok(next) = decided {
                    next.apply(&mut separate);
                    let apart = merged.last_mut().map_or(Some(next.clone()), |last| last.coalesce(next));
                    merged.extend(apart);
                }
            }
            let mut together = list("012", 4);
            prop_assert!(merged.iter().all(|edit| edit.apply(&mut together)));
            prop_assert_eq!(together, separate);
        }
    }
}
