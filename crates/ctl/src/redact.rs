//! Keeps the credentials that people write into templates off the screen. It goes by names, and errs toward hiding.

pub(crate) const HIDDEN: &str = "(hidden)";

/// These give a name away wherever they stand in it.
const PARTS: &[&str] = &["secret", "passw", "passphrase", "token", "credential", "authorization", "webhook", "gslt"];
/// These do so only at the end of a word, or `MAX_PASSENGERS` would be hidden too.
const ENDINGS: &[&str] = &["key", "keys", "pass", "pw", "pwd", "auth", "dsn", "cookie", "steamaccount"];

pub(crate) fn names_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    PARTS.iter().any(|part| name.contains(part)) || words.any(|word| ENDINGS.iter().any(|end| word.ends_with(end)))
}

/// A command line or a value, up to its first credential. Nothing tells where that ends, so the rest goes with it.
pub(crate) fn redact(text: &str) -> String {
    match [after_credentials_name(text), before_login(text)].into_iter().flatten().min() {
        Some(end) => format!("{}{HIDDEN}", &text[..end]),
        None => text.into(),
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
