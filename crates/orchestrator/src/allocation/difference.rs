//! What a write did to a long list.

/// The items that have left, and those that have come. An item that has moved may be in both.
///
/// Items mostly leave from anywhere and come at the end, so one pass with no hashing finds them.
pub(super) fn difference<T: PartialEq>(
    old: impl IntoIterator<Item = T>,
    new: impl IntoIterator<Item = T>,
) -> (Vec<T>, impl Iterator<Item = T>) {
    let mut come = new.into_iter().peekable();
    let left = old.into_iter().filter(|item| come.next_if_eq(item).is_none()).collect();
    (left, come)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_who_left_or_came_are_named() {
        for (old, new, expected) in [("abc", "abcd", "-+d"), ("abcd", "bde", "-ac+e"), ("aa", "a", "-a+")] {
            let (left, come) = difference(old.chars(), new.chars());
            assert_eq!(format!("-{}+{}", String::from_iter(left), String::from_iter(come)), expected);
        }
    }
}
