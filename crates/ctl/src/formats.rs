//! Objects as JSON and as YAML, which read back the same and hold no raw control codes.

use clap::ValueEnum;
use regatta_manifest::escape_controls;
use serde_json::Value;
use uuid::Uuid;

/// What `-o` takes, where a command has no format of its own.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Format {
    Json,
    Yaml,
}

impl Format {
    pub(crate) fn render(self, value: &Value) -> anyhow::Result<String> {
        match self {
            Self::Json => Ok(json(value)),
            Self::Yaml => yaml(value),
        }
    }
}

pub(crate) fn json(value: &Value) -> String {
    escape_controls(&format!("{value:#}\n"), |c| format!("\\u{:04x}", u32::from(c))).into_owned()
}

/// YAML has escapes only between double quotes, which the library cannot be told to put around a key. It does so
/// for a NUL, so each control code goes through it as a NUL and a word that no text holds.
pub(crate) fn yaml(value: &Value) -> anyhow::Result<String> {
    let word = Uuid::new_v4().simple();
    let mark = |text: &str| escape_controls(text, |c| format!("\0{word}{:04x}", u32::from(c))).into_owned();
    Ok(serde_saphyr::to_string(&map_texts(value, &mark))?.replace(&format!("\\0{word}"), "\\u"))
}

fn map_texts(value: &Value, change: &impl Fn(&str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_texts(item, change)).collect(),
        Value::Object(fields) => fields.iter().map(|(key, field)| (change(key), map_texts(field, change))).collect(),
        scalar => scalar.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn control_codes_are_escaped_in_keys_and_values_and_read_back() {
        for code in ['\x1b', '\x7f', '\u{85}', '\u{9b}', '\u{200f}', '\u{2028}', '\u{202e}', '\u{2066}'] {
            let texts = [format!("a{code}"), format!("\\{code}\nb\n"), format!("{code} word").repeat(200)];
            let value = json!({"größe": texts, &texts[0]: {&texts[1]: 1}, "list": [{&texts[2]: [1]}]});
            let (json, yaml) = (json(&value), yaml(&value).unwrap());
            assert!([&json, &yaml].iter().all(|text| !text.contains(code) && text.contains("größe")), "{yaml:?}");
            assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value);
            assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), value);
        }
    }
}
