//! Kubernetes' rules for the names of objects, and for the keys and values of labels and annotations.

use std::ops::Range;

/// A rule, which says what is wrong with a text that breaks it.
pub type Check = fn(&str) -> Result<(), &'static str>;

/// The longest label value, and the longest key without its prefix.
pub const MAX_LABEL_LENGTH: usize = 63;
/// The most bytes that all annotations of one object may take.
pub const MAX_ANNOTATIONS_SIZE: usize = 256 * 1024;

const MAX_SUBDOMAIN_LENGTH: usize = 253;

/// Checks the name of a Namespace or a container.
pub fn check_dns_label(name: &str) -> Result<(), &'static str> {
    if name.len() > MAX_LABEL_LENGTH {
        Err("must be no more than 63 characters")
    } else if !is_dns_label(name) {
        Err("a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', \
             and must start and end with an alphanumeric character")
    } else {
        Ok(())
    }
}

/// Checks the name of an object of most kinds.
pub fn check_dns_subdomain(name: &str) -> Result<(), &'static str> {
    if name.len() > MAX_SUBDOMAIN_LENGTH {
        Err("must be no more than 253 characters")
    } else if !is_subdomain(name) {
        Err("a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, \
             '-' or '.', and must start and end with an alphanumeric character")
    } else {
        Ok(())
    }
}

/// Checks a name that only has to fit in a URL.
pub fn check_path_segment(name: &str) -> Result<(), &'static str> {
    let valid = !matches!(name, "." | "..") && !name.contains(['/', '%']);
    if valid { Ok(()) } else { Err("may not be '.' or '..', and may not contain '/' or '%'") }
}

/// Checks a key in a ConfigMap or Secret.
pub fn check_data_key(key: &str) -> Result<(), &'static str> {
    let valid = (1..=MAX_SUBDOMAIN_LENGTH).contains(&key.len())
        && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && key != "."
        && !key.starts_with("..");
    if valid { Ok(()) } else { Err("a valid config key must consist of alphanumeric characters, '-', '_' or '.'") }
}

/// Checks a label's key or a finalizer: `name` or `prefix/name`.
pub fn check_label_key(key: &str) -> Result<(), &'static str> {
    let name = match key.split_once('/') {
        Some((prefix, _)) if !is_subdomain(prefix) => {
            return Err("prefix part must be a lowercase DNS subdomain of at most 253 characters");
        }
        Some((_, name)) => name,
        None => key,
    };
    if name.is_empty() {
        Err("name part must be non-empty")
    } else if name.len() > MAX_LABEL_LENGTH {
        Err("name part must be no more than 63 bytes")
    } else if !is_word(name) {
        Err("name part must consist of alphanumeric characters, '-', '_' or '.', \
             and must start and end with an alphanumeric character")
    } else {
        Ok(())
    }
}

/// Checks an annotation's key. Unlike a label's, its prefix may hold capitals.
pub fn check_annotation_key(key: &str) -> Result<(), &'static str> {
    check_label_key(&key.to_lowercase())
}

/// Checks a label's value.
pub fn check_label_value(value: &str) -> Result<(), &'static str> {
    if value.len() > MAX_LABEL_LENGTH {
        Err("must be no more than 63 bytes")
    } else if !value.is_empty() && !is_word(value) {
        Err("a valid label must be an empty string or consist of alphanumeric characters, '-', '_' \
             or '.', and must start and end with an alphanumeric character")
    } else {
        Ok(())
    }
}

/// Completes a `generateName` with five characters that `random` picks, within the length of a label.
pub fn generate(prefix: &str, mut random: impl FnMut(Range<usize>) -> usize) -> String {
    // No vowels, so no words.
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let suffix = (0..5).map(|_| char::from(ALPHABET[random(0..ALPHABET.len())]));
    prefix.chars().take(MAX_LABEL_LENGTH - 5).chain(suffix).collect()
}

fn is_word(text: &str) -> bool {
    is_framed(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= MAX_SUBDOMAIN_LENGTH && text.split('.').all(is_dns_label)
}

fn is_dns_label(text: &str) -> bool {
    is_framed(text, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-")
}

/// Whether `text` starts and ends with an `edge` character, with only those or `inner` between.
fn is_framed(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_syntax_draws_the_line_where_kubernetes_does() {
        let long = "a".repeat(64);
        let cases: [(Check, &[&str], &[&str]); 5] = [
            (check_dns_label, &["a", "0-a"], &["", "A", "a.b", "a-", &long]),
            (check_dns_subdomain, &["a.b-c", &long], &["", "a..b", ".a", "a_b"]),
            (check_label_key, &["A_b.c", "x.io/Y"], &["", "/a", "a/", "a/b/c", "X/a", &long]),
            (check_label_value, &["", "A.b"], &["-a", "a b", "é", &long]),
            (check_data_key, &[".env", "a_b"], &["", ".", "..a", "a/b"]),
        ];
        for (check, good, bad) in cases {
            good.iter().for_each(|name| assert_eq!(check(name), Ok(()), "{name}"));
            bad.iter().for_each(|name| assert!(check(name).is_err(), "{name}"));
        }
    }

    #[test]
    fn keys_are_a_name_with_an_optional_dns_prefix() {
        for key in ["a", "Map_2.x-y", "agones.dev/fleet", &"n".repeat(63)] {
            assert_eq!(check_label_key(key), Ok(()), "{key}");
        }
        for key in ["", "/a", "a/", "a/b/c", "-a", "a b", "Agones.dev/a", "a..b/c", "é", &"n".repeat(64)] {
            assert!(check_label_key(key).is_err(), "{key}");
        }
        assert_eq!(check_annotation_key("Agones.dev/a"), Ok(()));
    }

    #[test]
    fn values_may_be_empty_but_hold_no_prefix() {
        assert_eq!(check_label_value(""), Ok(()));
        assert_eq!(check_label_value("v1.2_rc-3"), Ok(()));
        for value in ["a/b", "v1.", " ", &"v".repeat(64)] {
            assert!(check_label_value(value).is_err(), "{value}");
        }
    }
}
