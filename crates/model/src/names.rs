//! Kubernetes' rules for the keys and values of labels and annotations.

/// The longest label value, and the longest key without its prefix.
pub const MAX_LABEL_LENGTH: usize = 63;
/// The most bytes that all annotations of one object may take.
pub const MAX_ANNOTATIONS_SIZE: usize = 256 * 1024;

const MAX_PREFIX_LENGTH: usize = 253;

/// Checks a label's key, and says what is wrong with it.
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
    check_label_key(&key.to_ascii_lowercase())
}

/// Checks a label's value, and says what is wrong with it.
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

fn is_word(text: &str) -> bool {
    is_framed(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_subdomain(text: &str) -> bool {
    let is_part = |part| is_framed(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), "-");
    text.len() <= MAX_PREFIX_LENGTH && text.split('.').all(is_part)
}

/// Whether `text` starts and ends with an `edge` character, with only those or `inner` between.
fn is_framed(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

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
