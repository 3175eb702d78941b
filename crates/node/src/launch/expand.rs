//! References to variables, in commands and in other variables.

use std::{collections::BTreeMap, io};

/// What `$(NAME)` references may add to one process. Linux's default limit on arguments and variables is the same.
pub(crate) const MAX_EXPANDED_BYTES: usize = 2 << 20;

/// Replaces `$(NAME)` as Kubernetes does: an unknown name stays as written, and `$$` is one `$`.
///
/// What is put in comes out of `budget`, since forty variables that each repeat the last would fill any memory.
pub(crate) fn expand(text: &str, variables: &BTreeMap<String, String>, budget: &mut usize) -> io::Result<String> {
    let mut expanded = String::new();
    let mut rest = text;
    // Searching this end anew for each `$(` in it would take quadratic time.
    let unclosed = text.rsplit(')').next().map_or(0, str::len);
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let opened = after.strip_prefix('(').filter(|after| after.len() > unclosed);
        rest = match opened.and_then(|after| after.split_once(')')) {
            Some((name, after)) => {
                let value = variables.get(name);
                *budget = budget.checked_sub(value.map_or(0, String::len)).ok_or_else(|| {
                    io::Error::other(format!("$({name}) takes the command and its variables past 2 MiB"))
                })?;
                expanded.push_str(&value.cloned().unwrap_or_else(|| format!("$({name})")));
                after
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    Ok(expanded + rest)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn expanded(text: &str) -> String {
        let variables = [("PORT".into(), "7000".into()), ("NESTED".into(), "$(PORT)".into())].into();
        expand(text, &variables, &mut { MAX_EXPANDED_BYTES }).unwrap()
    }

    #[test]
    fn only_known_references_are_replaced_and_only_once() {
        for (text, expected) in [
            ("-p=$(PORT),$(PORT)", "-p=7000,7000"),
            ("$(OTHER) $PORT ${PORT} $", "$(OTHER) $PORT ${PORT} $"),
            ("$$(PORT) $$$(PORT)", "$(PORT) $7000"),
            ("$(NESTED) $(PORT", "$(PORT) $(PORT"),
        ] {
            assert_eq!(expanded(text), expected);
        }
    }

    #[test]
    fn a_variable_that_keeps_doubling_runs_out_of_room() {
        let mut budget = MAX_EXPANDED_BYTES;
        let doubled =
            (0..64).try_fold("x".to_owned(), |value, _| expand("$(A)$(A)", &[("A".into(), value)].into(), &mut budget));
        assert_eq!(doubled.unwrap_err().to_string(), "$(A) takes the command and its variables past 2 MiB");
    }

    proptest! {
        #[test]
        fn doubling_its_dollars_shields_any_text(text in r"([$()é]|\$\(|PORT){0,12}", tail in r"([(é]|\$\(|PORT){0,6}") {
            let shielded = text.replace('$', "$$");
            prop_assert_eq!(expanded(&format!("{shielded}$(PORT){shielded}{tail}")), format!("{text}7000{text}{tail}"));
            prop_assert!(expanded(&text).len() <= text.len());
        }
    }
}
