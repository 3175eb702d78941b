//! The difference between two versions of an object, as a unified diff of YAML that holds no credential.

use std::{collections::BTreeMap, time::Duration};

use regatta_manifest::Printable;
use serde_json::Value;
use similar::TextDiff;

use super::write::without_server_fields;
use crate::{
    formats,
    output::Tone,
    redact::{LAST_APPLIED, hide_values},
};

/// After this, the diff is still right, but may be longer than it need be.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn diff(tag: &str, before: Option<&Value>, after: &Value) -> anyhow::Result<String> {
    let (before, after) = (before.map(comparable), comparable(after));
    let old = before.as_ref().map(|before| shown(before, Some(&after), "old")).transpose()?.unwrap_or_default();
    let new = shown(&after, before.as_ref(), "new")?;
    let hunks = TextDiff::configure().timeout(SEARCH_TIMEOUT).diff_lines(&old, &new).unified_diff().to_string();

    let tag = Printable(tag);
    let header = format!("--- {tag} ({})\n+++ {tag} (applied)\n", if before.is_some() { "live" } else { "absent" });
    let painted = hunks.lines().map(|line| match line.as_bytes().first() {
        Some(b'-') => Tone::Bad.paint(line) + "\n",
        Some(b'+') => Tone::Good.paint(line) + "\n",
        _ => format!("{line}\n"),
    });
    Ok(header + &String::from_iter(painted))
}

fn comparable(object: &Value) -> Value {
    let mut object = without_server_fields(object.clone());
    if let Some(annotations) = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut) {
        annotations.remove(LAST_APPLIED);
    }
    object
}

/// A hidden value that the other version has otherwise gets `mark`, so that the diff shows the change.
fn shown(object: &Value, other: Option<&Value>, mark: &str) -> anyhow::Result<String> {
    let mut of_other = BTreeMap::new();
    hide_values(&mut other.cloned().unwrap_or_default(), &mut |path, value, shown| {
        of_other.insert(path.to_owned(), (value.to_owned(), shown.clone()));
        shown
    });
    let mut object = object.clone();
    hide_values(&mut object, &mut |path, value, shown| match of_other.get(path) {
        Some((other_value, other_shown)) if other_value != value && *other_shown == shown => {
            format!("{shown} ({mark})")
        }
        _ => shown,
    });
    formats::yaml(&object)
}

#[cfg(test)]
mod tests {
    use regatta_api::keys;
    use serde_json::json;

    use super::*;

    fn changed_lines(before: Option<&Value>, after: &Value) -> Vec<String> {
        let text = diff("a/b", before, after).unwrap();
        assert!(!text.contains("s3cr") && !text.contains('\x1b'), "{text}");
        let changed = text.lines().skip(2).filter(|line| line.starts_with(['-', '+']));
        changed.map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    }

    #[test]
    fn a_secret_shows_which_values_change_and_never_what_they_are() {
        let secret = |data| {
            let annotations = json!({LAST_APPLIED: format!("{data}"), "copy": "s3cr"});
            json!({"kind": "Secret", "metadata": {"annotations": annotations}, "data": data})
        };
        let before = secret(json!({"changes": "s3cr1", "goes": "s3cr", "stays": "s3cr"}));
        let after = secret(json!({"changes": "s3cr2", "stays": "s3cr"}));
        assert_eq!(
            changed_lines(Some(&before), &after),
            ["- changes: (hidden) (old)", "- goes: (hidden)", "+ changes: (hidden) (new)"]
        );
        let unchecked = json!({"kind": "Secret", "stringData": {"pin": 4242}});
        assert!(changed_lines(None, &unchecked).contains(&"+ pin: (hidden)".into()));
    }

    #[test]
    fn no_ticket_of_a_seat_is_shown() {
        let annotations = json!({keys::SEAT_HOLDERS: "h/s3cr:ann", keys::TICKETS: r#"{"ann":"s3cr"}"#});
        let lines = changed_lines(None, &json!({"kind": "GameServer", "metadata": {"annotations": annotations}}));
        assert_eq!(lines.iter().filter(|line| line.ends_with("(hidden)")).count(), 2, "{lines:?}");
    }

    #[test]
    fn what_looks_like_a_credential_is_hidden_in_any_kind() {
        let object = |version: u8| {
            let secret = format!("s3cr{version}");
            let env =
                json!([{"name": "API_TOKEN", "value": secret}, {"name": "MAP", "value": format!("\x1b{version}")}]);
            json!({
                "data": {"game.cfg": format!("rcon_password {secret}\nslots 8\n")},
                "spec": {"args": ["--password", secret, "--fast"], "env": env, "url": format!("http://me:{secret}@a")},
            })
        };
        let lines = changed_lines(Some(&object(1)), &object(2)).join("\n");
        for part in ["+ - (hidden) (new)", "+ value: (hidden) (new)", r#"+ value: "\u001b2""#, "http://(hidden) (new)"]
        {
            assert!(lines.contains(part), "{part:?} is not in {lines}");
        }
        assert!(!lines.contains("--fast"), "{lines}");
    }
}
