use std::collections::BTreeMap;

/// Replaces `$(NAME)` as Kubernetes does: an unknown name stays as written, and `$$` is one `$`.
pub(crate) fn expand(text: &str, variables: &BTreeMap<String, String>) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        let reference = after.strip_prefix('(').and_then(|after| after.split_once(')'));
        rest = match reference {
            Some((name, after)) => {
                expanded.push_str(&variables.get(name).cloned().unwrap_or_else(|| format!("$({name})")));
                after
            }
            None => {
                expanded.push('$');
                after.strip_prefix('$').unwrap_or(after)
            }
        };
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_references_are_replaced_and_only_once() {
        let variables = [("PORT".into(), "7000".into()), ("NESTED".into(), "$(PORT)".into())].into();
        for (text, expected) in [
            ("-p=$(PORT),$(PORT)", "-p=7000,7000"),
            ("$(OTHER) $PORT ${PORT} $", "$(OTHER) $PORT ${PORT} $"),
            ("$$(PORT) $$$(PORT)", "$(PORT) $7000"),
            ("$(NESTED) $(PORT", "$(PORT) $(PORT"),
        ] {
            assert_eq!(expand(text, &variables), expected);
        }
    }
}
