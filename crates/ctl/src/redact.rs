//! Keeps the credentials that people write into templates off the screen. It goes by names, and errs toward hiding.

use regatta_api::keys;
use serde_json::Value;

pub(crate) const HIDDEN: &str = "(hidden)";
/// kubectl's copy of a whole manifest.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// These give a name away wherever they stand in it.
const PARTS: &[&str] = &["secret", "passw", "passphrase", "token", "credential", "authorization", "webhook", "gslt"];
/// These do so only at the end of a word, or `MAX_PASSENGERS` would be hidden too.
const ENDINGS: &[&str] = &["key", "keys", "pass", "pw", "pwd", "auth", "dsn", "cookie", "steamaccount"];
/// These hold the tickets with which players claim their seats.
const TICKET_KEYS: [&str; 2] = [keys::SEAT_HOLDERS, keys::TICKETS];

pub(crate) fn names_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    TICKET_KEYS.contains(&name.as_str())
        || PARTS.iter().any(|part| name.contains(part))
        || words.any(|word| ENDINGS.iter().any(|end| word.ends_with(end)))
}

/// A command line or a value, up to its first credential. Nothing tells where that ends, so the rest goes with it.
pub(crate) fn redact(text: &str) -> String {
    match [after_credentials_name(text), before_login(text)].into_iter().flatten().min() {
        Some(end) => format!("{}{HIDDEN}", &text[..end]),
        None => text.into(),
    }
}

/// The value of a variable, an annotation or the like. It may be a whole file, whose lines are judged one by one.
pub(crate) fn redact_named(name: &str, value: &str) -> String {
    if names_credential(name) { HIDDEN.into() } else { Vec::from_iter(value.split('\n').map(redact)).join("\n") }
}

/// Gets the way to a value, the value, and what may be shown of it. It returns what to put there.
pub(crate) type Replace<'a> = &'a mut dyn FnMut(&str, &str, String) -> String;

/// Replaces all values of a Secret, and in any other object those that look like credentials.
pub(crate) fn hide_values(object: &mut Value, replace: Replace) {
    let is_secret = object["kind"] == "Secret";
    hide_below("", object, is_secret, replace);
}

fn hide_below(path: &str, value: &mut Value, is_secret: bool, replace: Replace) {
    let field = path.rsplit('.').next().unwrap_or_default();
    let mut hide = |name: &str, value: &mut Value, show: &dyn Fn(&str) -> String| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let shown = show(&text);
        if shown != text {
            *value = replace(&format!("{path}.{name}"), &text, shown).into();
        }
    };
    match (field, value) {
        ("annotations" | "binaryData" | "config" | "data" | "stringData", Value::Object(entries)) => {
            for (name, value) in entries {
                hide(name, value, &|text| if is_secret { HIDDEN.into() } else { redact_named(name, text) });
            }
        }
        ("args" | "command", Value::Array(words)) => {
            let mut follows_flag = false;
            for (index, word) in words.iter_mut().enumerate() {
                let is_flag =
                    word.as_str().is_some_and(|word| !word.contains([' ', '=', '/']) && names_credential(word));
                hide(&index.to_string(), word, &|text| {
                    if follows_flag { HIDDEN.into() } else { redact_named("", text) }
                });
                follows_flag = is_flag;
            }
        }
        ("url", url @ Value::String(_)) => hide("", url, &redact),
        (_, Value::Object(fields)) => {
            let name = fields.get("name").and_then(Value::as_str).map(str::to_owned);
            if let Some((name, value)) = name.zip(fields.get_mut("value")) {
                return hide("value", value, &|text| redact_named(&name, text));
            }
            fields.iter_mut().for_each(|(key, field)| hide_below(&format!("{path}.{key}"), field, is_secret, replace));
        }
        (_, Value::Array(items)) => {
            for (index, item) in items.iter_mut().enumerate() {
                let name = item["name"].as_str().map_or(index.to_string(), str::to_owned);
                hide_below(&format!("{path}[{name}]"), item, is_secret, replace);
            }
        }
        _ => {}
    }
}

/// As in `--token abc`, `password=abc` and `"key": "abc"`. A file's name is no flag.
fn after_credentials_name(text: &str) -> Option<usize> {
    let mut end = 0;
    text.split_inclusive([' ', '=', ':']).find_map(|piece| {
        end += piece.len();
        let name = piece.rsplit(['?', '&', ';', ',']).next()?;
        (end < text.len() && !name.contains('/') && names_credential(name)).then_some(end)
    })
}

/// As in `postgres://user:abc@host`.
fn before_login(text: &str) -> Option<usize> {
    let mut starts = text.match_indices("://").map(|(at, mark)| at + mark.len());
    starts.find(|start| text[*start..].split(' ').next().is_some_and(|url| url.contains('@')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_known_by_its_name() {
        for name in ["DB_PASSWORD", "STEAM_GSLT", "apiKey", "RCON_PW", "Authorization", "AWS_ACCESS_KEY_ID"] {
            assert!(names_credential(name), "{name}");
        }
        for name in ["MAP", "MAX_PASSENGERS", "AUTHOR", "KEYFRAME_RATE"] {
            assert!(!names_credential(name), "{name}");
        }
    }

    #[test]
    fn a_text_ends_where_its_credential_begins() {
        for (text, expected) in [
            ("./game --map reef +rcon_password two words", "./game --map reef +rcon_password (hidden)"),
            ("-Xmx1g -Dapi.key=abc", "-Xmx1g -Dapi.key=(hidden)"),
            (r#"{"map":"reef","token":"abc"}"#, r#"{"map":"reef","token":(hidden)"#),
            ("postgres://game:abc@db/scores", "postgres://(hidden)"),
            ("https://stats.example/v1?token=abc", "https://stats.example/v1?token=(hidden)"),
            ("/srv/hockey --url http://stats --no-auth", "/srv/hockey --url http://stats --no-auth"),
        ] {
            assert_eq!(redact(text), expected);
        }
    }
}
