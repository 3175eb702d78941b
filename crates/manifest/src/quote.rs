//! How much of its input an error may repeat.

use serde_json::Value;

use crate::printable::Printable;

/// The longest name that Kubernetes allows is a label's key, of 317.
const MAX_WORD_BYTES: usize = 400;
/// Enough for a hundred field errors.
pub const MAX_MESSAGE_BYTES: usize = 16 << 10;
/// For one field error or one warning.
pub const MAX_LINE_BYTES: usize = 2 << 10;

/// Shortens each word that is too long, and then the whole. Both lose their middle, since a cause follows its quote.
pub fn abridge(text: &str, max_bytes: usize) -> String {
    let words: Vec<_> = text.split(' ').map(|word| elide(word, MAX_WORD_BYTES)).collect();
    elide(&words.join(" "), max_bytes).into_owned()
}

fn elide(text: &str, max_bytes: usize) -> std::borrow::Cow<'_, str> {
    const MARK: &str = "[...]";
    if text.len() <= max_bytes {
        return text.into();
    }
    let kept = max_bytes.saturating_sub(MARK.len()) / 2;
    let head = text.floor_char_boundary(kept);
    let tail = text.ceil_char_boundary(text.len() - kept);
    [&text[..head], MARK, &text[tail..]].concat().into()
}

/// Makes a Kubernetes `Status` short and printable: it quotes what was sent or stored, and kubectl prints it.
pub fn sanitize_status(status: &mut Value) {
    for (name, part) in status.as_object_mut().into_iter().flatten() {
        sanitize(part, if name == "message" { MAX_MESSAGE_BYTES } else { MAX_LINE_BYTES });
    }
}

fn sanitize(part: &mut Value, max_bytes: usize) {
    match part {
        Value::String(text) => {
            // A conflict has several lines.
            let short = abridge(text, max_bytes);
            *text = Vec::from_iter(short.split('\n').map(|line| Printable(line).to_string())).join("\n");
        }
        Value::Array(items) => items.iter_mut().for_each(|item| sanitize(item, max_bytes)),
        Value::Object(fields) => fields.values_mut().for_each(|field| sanitize(field, max_bytes)),
        _ => {}
    }
}

/// One of serde's messages without the value that it quotes, for input that may hold a credential.
pub fn without_value(message: &str) -> String {
    let start = ["invalid type: ", "invalid value: ", "unknown variant "].into_iter().filter_map(|it| message.find(it));
    let Some(quote) = start.min().and_then(|start| Some(start + message[start..].find(['"', '`'])?)) else {
        return message.into();
    };
    let expectation = message[quote..].rfind(", expected ").map_or("", |at| &message[quote + at..]);
    let is_quote_of_value = !message[..quote].contains(", expected ");
    if is_quote_of_value { [message[..quote].trim_end(), expectation].concat() } else { message.into() }
}

/// Without a space after its colon, YAML reads `token:value` as one key, so the name ends there.
pub(crate) fn duplicate_key(key: &str) -> String {
    let name = key.find([':', '=']).map_or_else(|| key.into(), |at| format!("{}[...]", &key[..=at]));
    format!("duplicate key {:?}, which hides the earlier one", elide(&name, MAX_WORD_BYTES))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_quote_loses_its_middle_and_the_cause_stays() {
        assert_eq!(abridge("short  and\nplain", 100), "short  and\nplain");
        for quoted in ["é".repeat(1 << 19), "a ".repeat(1 << 19)] {
            let short = abridge(&format!("the name {quoted:?} is too long"), 1000);
            assert!(short.len() <= 1000 && short.starts_with("the name \"") && short.ends_with("\" is too long"));
        }
    }

    #[test]
    fn every_text_of_a_status_is_bounded_and_printable() {
        let long = "\x1b ".repeat(1 << 19);
        let mut status = json!({"message": long, "details": {"name": long, "causes": [{"field": "a\n\u{9b}"}]}});
        sanitize_status(&mut status);
        assert!(status.to_string().len() < 100 << 10);
        assert_eq!(status["details"]["causes"][0]["field"], "a\n\\u{9b}");
    }

    #[test]
    fn serdes_messages_lose_their_values() {
        for (message, expected) in [
            (r#"a: invalid type: string "x, expected y", expected a map"#, "a: invalid type: string, expected a map"),
            ("invalid value: integer `7`, expected u8", "invalid value: integer, expected u8"),
            ("unknown variant `x`, expected `A` or `B`", "unknown variant, expected `A` or `B`"),
            ("invalid type: map, expected `A`", "invalid type: map, expected `A`"),
            ("missing field `name`", "missing field `name`"),
        ] {
            assert_eq!(without_value(message), expected);
        }
    }

    #[test]
    fn a_key_loses_a_value_that_ran_into_it() {
        assert_eq!(duplicate_key("token:hunter2"), r#"duplicate key "token:[...]", which hides the earlier one"#);
    }
}
