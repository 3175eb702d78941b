//! Changes to a counter. The refusals are worded as Agones' clients expect.

use regatta_model::Counter;

/// Its parts apply in the order of the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct CounterEdit {
    pub(crate) capacity: Option<i64>,
    pub(crate) count: Option<i64>,
    pub(crate) diff: i64,
}

impl CounterEdit {
    /// Refuses what `counter` cannot take whole.
    pub(crate) fn check(self, counter: Counter) -> Result<(), String> {
        if self == Self::default() {
            return Err("invalid argument. Malformed CounterUpdateRequest: give count, capacity or countDiff".into());
        }
        if let Some(capacity @ ..0) = self.capacity {
            return Err(format!(
                "out of range. Capacity must be greater than or equal to 0. Found Capacity: {capacity}"
            ));
        }
        let (count, capacity) = self.before_diff(counter);
        let mut steps = self.count.map(i128::from).into_iter().chain([i128::from(count) + i128::from(self.diff)]);
        match steps.find(|count| !(0..=capacity.into()).contains(count)) {
            Some(count) => Err(format!(
                "out of range. Count must be within range [0,Capacity]. Found Count: {count}, Capacity: {capacity}"
            )),
            None => Ok(()),
        }
    }

    /// The count stops at its limits. Returns false if it had to be clamped.
    pub(crate) fn apply(self, counter: &mut Counter) -> bool {
        let (count, capacity) = self.before_diff(*counter);
        let wanted = count.saturating_add(self.diff);
        (counter.count, counter.capacity) = (wanted.min(capacity).max(0), capacity);
        counter.count == wanted
    }

    pub(super) fn coalesce(&mut self, next: Self) -> Option<Self> {
        match next {
            // A new capacity cuts the count as it stands at that moment.
            Self { capacity: Some(_), .. } => return Some(next),
            Self { count: Some(_), .. } => *self = Self { capacity: self.capacity, ..next },
            Self { diff, .. } => self.diff = self.diff.saturating_add(diff),
        }
        None
    }

    fn before_diff(self, counter: Counter) -> (i64, i64) {
        let kept = counter.count.min(self.capacity.unwrap_or(i64::MAX));
        (self.count.unwrap_or(kept), self.capacity.unwrap_or(counter.capacity))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*};

    use super::*;

    fn counter(count: i64, capacity: i64) -> Counter {
        serde_json::from_value(serde_json::json!({"count": count, "capacity": capacity})).unwrap()
    }

    fn edit(capacity: Option<i64>, count: Option<i64>, diff: i64) -> CounterEdit {
        CounterEdit { capacity, count, diff }
    }

    #[test]
    fn capacity_count_and_diff_apply_in_turn() {
        for (edit, expected) in [
            (edit(None, None, 5), counter(10, 10)),
            (edit(None, Some(0), 0), counter(0, 10)),
            (edit(Some(2), None, 0), counter(2, 2)),
            (edit(Some(2), None, -1), counter(1, 2)),
            (edit(Some(20), Some(15), 5), counter(20, 20)),
        ] {
            let mut edited = counter(5, 10);
            assert_eq!((edit.check(edited), edit.apply(&mut edited)), (Ok(()), true), "{edit:?}");
            assert_eq!(edited, expected, "{edit:?}");
        }
    }

    #[test]
    fn a_refusal_names_the_number_that_is_out_of_range() {
        for (edit, ending) in [
            (edit(None, None, 6), "Found Count: 11, Capacity: 10"),
            (edit(None, None, -6), "Found Count: -1, Capacity: 10"),
            (edit(None, None, i64::MAX), "Found Count: 9223372036854775812, Capacity: 10"),
            (edit(None, Some(11), -1), "Found Count: 11, Capacity: 10"),
            (edit(Some(3), Some(4), 0), "Found Count: 4, Capacity: 3"),
            (edit(Some(-1), None, 0), "Found Capacity: -1"),
            (edit(None, None, 0), "give count, capacity or countDiff"),
        ] {
            let refusal = edit.check(counter(5, 10)).unwrap_err();
            assert!(refusal.ends_with(ending), "{refusal}");
        }
    }

    #[test]
    fn a_diff_stops_at_the_limit_of_a_counter_that_others_have_moved() {
        for (mut moved, diff, count) in [(counter(9, 10), 3, 10), (counter(1, 10), -3, 0)] {
            assert!(!edit(None, None, diff).apply(&mut moved));
            assert_eq!(moved.count, count);
        }
    }

    proptest! {
        #[test]
        fn merged_edits_end_where_the_separate_ones_do(
            edits in vec((option::weighted(0.2, 0..12i64), option::weighted(0.2, 0..12i64), -4..4i64), 0..20),
        ) {
            let (mut separate, mut merged) = (counter(5, 10), Vec::<CounterEdit>::new());
            for next in edits.into_iter().map(|(capacity, count, diff)| edit(capacity, count, diff)) {
                if next.check(separate).is_ok() {
                    next.apply(&mut separate);
                    let apart = merged.last_mut().map_or(Some(next), |last| last.coalesce(next));
                    merged.extend(apart);
                }
            }
            let mut together = counter(5, 10);
            prop_assert!(merged.iter().all(|edit| edit.apply(&mut together)));
            prop_assert_eq!(together, separate);
        }
    }
}
