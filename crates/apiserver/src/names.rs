//! The syntax of names, label keys and label values. Each check returns the reason for a refusal, if any.

pub(crate) type Check = fn(&str) -> Option<&'static str>;

pub(crate) fn dns_label(name: &str) -> Option<&'static str> {
    if name.len() > 63 {
        return Some("must be no more than 63 characters");
    }
    (!is_dns_label(name)).then_some(
        "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', \
         and must start and end with an alphanumeric character",
    )
}

pub(crate) fn dns_subdomain(name: &str) -> Option<&'static str> {
    if name.len() > 253 {
        return Some("must be no more than 253 characters");
    }
    (!name.split('.').all(is_dns_label)).then_some(
        "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, \
         '-' or '.', and must start and end with an alphanumeric character",
    )
}

pub(crate) fn path_segment(name: &str) -> Option<&'static str> {
    (matches!(name, "." | "..") || name.contains(['/', '%']))
        .then_some("may not be '.' or '..', and may not contain '/' or '%'")
}

/// The key of a label or annotation, or a finalizer: `name` or `prefix/name`.
pub(crate) fn qualified_name(key: &str) -> Option<&'static str> {
    let name = match key.split_once('/') {
        Some((prefix, _)) if dns_subdomain(prefix).is_some() => {
            return Some("prefix part must be a lowercase RFC 1123 subdomain");
        }
        Some((_, name)) => name,
        None => key,
    };
    if name.len() > 63 {
        return Some("name part must be no more than 63 characters");
    }
    (!is_word(name)).then_some(
        "name part must consist of alphanumeric characters, '-', '_' or '.', \
         and must start and end with an alphanumeric character",
    )
}

pub(crate) fn label_value(value: &str) -> Option<&'static str> {
    if value.len() > 63 {
        return Some("must be no more than 63 characters");
    }
    (!value.is_empty() && !is_word(value)).then_some(
        "a valid label must be an empty string or consist of alphanumeric characters, \
         '-', '_' or '.', and must start and end with an alphanumeric character",
    )
}

/// A key in a ConfigMap or Secret.
pub(crate) fn data_key(key: &str) -> Option<&'static str> {
    let valid = (1..=253).contains(&key.len()) && key.chars().all(is_word_character);
    (!valid || key == "." || key.starts_with(".."))
        .then_some("a valid config key must consist of alphanumeric characters, '-', '_' or '.'")
}

fn is_dns_label(text: &str) -> bool {
    is_word(text) && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
}

fn is_word(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(alphanumeric) && text.ends_with(alphanumeric) && text.chars().all(is_word_character)
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_syntax_draws_the_line_where_kubernetes_does() {
        let long = "a".repeat(64);
        let cases: [(Check, &[&str], &[&str]); 5] = [
            (dns_label, &["a", "0-a"], &["", "A", "a.b", "a-", &long]),
            (dns_subdomain, &["a.b-c", &long], &["", "a..b", ".a", "a_b"]),
            (qualified_name, &["A_b.c", "x.io/Y"], &["", "/a", "a/", "a/b/c", "X/a", &long]),
            (label_value, &["", "A.b"], &["-a", "a b", "é", &long]),
            (data_key, &[".env", "a_b"], &["", ".", "..a", "a/b"]),
        ];
        for (check, good, bad) in cases {
            good.iter().for_each(|name| assert_eq!(check(name), None, "{name}"));
            bad.iter().for_each(|name| assert_ne!(check(name), None, "{name}"));
        }
    }
}
