//! What differs between two templates.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use regatta_api::{GameServerTemplate, keys};
use serde_json::{Value, json};

use crate::redact::{HIDDEN, names_credential, redact};

/// How many changes a table's cell names.
const MAX_TOPICS: usize = 3;

/// The way to a field. An item of a list goes by its name, if it has one.
type Path = Vec<String>;
type Fields = BTreeMap<Path, String>;

/// One field, as it may be shown.
pub(crate) struct Change {
    path: Path,
    before: Option<String>,
    after: Option<String>,
}

/// Fields are compared by meaning, and shown as they were written.
pub(crate) fn between(before: &GameServerTemplate, after: &GameServerTemplate) -> Vec<Change> {
    let [old, new] = [before, after].map(|template| fields(&json!(template.canonical())));
    let [old_spelling, new_spelling] = [before, after].map(|template| fields(&json!(template)));
    let shown = |path: &Path, meant: &Fields, spelled: &Fields| {
        meant.get(path).map(|value| printable(path, spelled.get(path).unwrap_or(value)))
    };
    let paths: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    // The list of a program's kept files is long, and its checksum changes with it.
    let is_listed = |path: &&Path| path.last().is_none_or(|key| key != keys::KEPT_PROGRAM);
    let changed = paths.into_iter().filter(is_listed).filter(|path| old.get(*path) != new.get(*path));
    changed
        .map(|path| Change {
            path: path.clone(),
            before: shown(path, &old, &old_spelling),
            after: shown(path, &new, &new_spelling),
        })
        .collect()
}

/// As in `image, env MAP`.
pub(crate) fn summarize(changes: &[Change]) -> String {
    let mut seen = BTreeSet::new();
    let mut topics: Vec<_> = changes.iter().map(Change::topic).filter(|topic| seen.insert(topic.clone())).collect();
    if topics.len() > MAX_TOPICS {
        let rest = topics.split_off(MAX_TOPICS - 1);
        topics.push(format!("{} more", rest.len()));
    }
    topics.join(", ")
}

impl Change {
    fn topic(&self) -> String {
        let path: Vec<_> = self.path.iter().map(String::as_str).collect();
        let within_pod = path.strip_prefix(&["spec", "template"]).unwrap_or(&path);
        match within_pod {
            [.., "annotations", keys::RESTARTED_AT] => "restart".into(),
            ["spec", "containers", _, "env", keys::BUILD_VARIABLE] => "program files".into(),
            ["spec", "containers", _, "env", name, ..] => format!("env {name}"),
            ["spec", "containers", _, field, ..] | [_, field, ..] => (*field).into(),
            _ => path.join("."),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [before, after] = [&self.before, &self.after].map(|value| match value.as_deref() {
            None => "(none)",
            Some("") => "(empty)",
            Some(value) => value,
        });
        write!(f, "{}: {before} -> {after}", self.path.join("."))
    }
}

fn printable(path: &Path, value: &str) -> String {
    let is_named_by_user = |parent: &str| ["env", "annotations", "httpHeaders"].contains(&parent);
    match path.as_slice() {
        [.., parent, name] if is_named_by_user(parent) && names_credential(name) => HIDDEN.into(),
        [.., field] if field == "image" => value.into(),
        _ => redact(value),
    }
}

fn fields(template: &Value) -> Fields {
    let mut fields = Fields::new();
    flatten(&[], template, &mut fields);
    fields
}

fn flatten(path: &[String], value: &Value, fields: &mut Fields) {
    let below = |segment: &str| [path, &[segment.into()]].concat();
    match value {
        Value::Object(members) => members.iter().for_each(|(key, member)| flatten(&below(key), member, fields)),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            for (index, item) in items.iter().enumerate() {
                let (name, content) = named(item).unwrap_or_else(|| (index.to_string(), item.clone()));
                flatten(&below(&name), &content, fields);
            }
        }
        _ => drop(fields.insert(path.into(), text(value))),
    }
}

/// An item's name and the rest of it. For a variable or a header, that is its value.
fn named(item: &Value) -> Option<(String, Value)> {
    let mut rest = item.as_object()?.clone();
    let name = text(&rest.remove("name")?);
    let is_pair = rest.keys().all(|key| key == "value");
    Some((name, if is_pair { rest.remove("value").unwrap_or_default() } else { rest.into() }))
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(words) => words.iter().map(text).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::merged;

    fn with_game(game: Value) -> GameServerTemplate {
        let game: Value = merged(json!({"name": "game", "image": "arena:1"}), game);
        merged(json!({"spec": {"template": {"spec": {"containers": [game]}}}}), json!({}))
    }

    fn env(pairs: &[(&str, &str)]) -> Value {
        json!({"env": pairs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>()})
    }

    fn lines(before: Value, after: Value) -> Vec<String> {
        let changes = between(&with_game(before), &with_game(after));
        changes.iter().map(|change| change.to_string().replace("spec.template.spec.containers.game.", "")).collect()
    }

    #[test]
    fn only_meaning_counts_and_values_keep_their_spelling() {
        let limits = |cpu, memory| json!({"resources": {"limits": {"cpu": cpu, "memory": memory}}});
        assert_eq!(lines(limits("1", "1Gi"), limits("1000m", "2Gi")), ["resources.limits.memory: 1Gi -> 2Gi"]);
    }

    #[test]
    fn variables_are_matched_by_name_and_credentials_are_hidden() {
        let before = env(&[("MAP", "reef"), ("API_TOKEN", "old"), ("MODE", "duel")]);
        let after = env(&[("DB", "redis://:abc@db"), ("API_TOKEN", "new"), ("MAP", "reef"), ("MODE", "")]);
        assert_eq!(
            lines(before, after),
            ["env.API_TOKEN: (hidden) -> (hidden)", "env.DB: (none) -> redis://(hidden)", "env.MODE: duel -> (empty)"]
        );
    }

    #[test]
    fn a_summary_names_each_topic_once() {
        let summary = |after: &_| summarize(&between(&with_game(json!({})), after));
        let restarted = json!({"metadata": {"annotations": {keys::RESTARTED_AT: "now"}}});
        assert_eq!(summary(&merged(json!(with_game(json!({}))), restarted)), "restart");
        for (game, expected) in [
            (json!({"image": "arena:2", "resources": {"limits": {"cpu": 1, "memory": 1}}}), "image, resources"),
            (env(&[("REGATTA_BUILD", "2"), ("MAP", "reef")]), "env MAP, program files"),
            (env(&[("A", "1"), ("B", "1"), ("C", "1"), ("D", "1")]), "env A, env B, 2 more"),
        ] {
            assert_eq!(summary(&with_game(game)), expected);
        }
    }
}
