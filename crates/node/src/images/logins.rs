//! Finds the logins for an image in a pull Secret, by the kubelet's rules.

use std::{cmp::Reverse, collections::BTreeMap};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::json;

use super::name::{ImageName, canonical_host, split_port};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// `USER:PASSWORD`. It has no `Debug`, so that no log can show it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Login(Vec<u8>);

impl Login {
    /// As skopeo's `--authfile` wants it.
    pub(super) fn to_file(&self, host: &str) -> String {
        json!({"auths": {host: {"auth": BASE64_STANDARD.encode(&self.0)}}}).to_string()
    }
}

/// By registry, which may have a path and wildcards.
type Entries = BTreeMap<String, Entry>;

#[derive(Deserialize)]
struct DockerConfig {
    #[serde(default)]
    auths: Entries,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
}

/// The most specific comes first. The error continues the words "The Secret NAME", and quotes none of its content.
pub(crate) fn logins_in(secret: &Secret, name: &ImageName) -> Result<Vec<Login>, String> {
    let ImageName::Registry { host, repository, .. } = name else { return Ok(Vec::new()) };
    let value = |key| {
        let bytes = &secret.data.as_ref()?.get(key)?.0;
        Some(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes))
    };
    let entries = match (value(".dockerconfigjson"), value(".dockercfg")) {
        (Some(json), _) => serde_json::from_slice(json).map(|config: DockerConfig| config.auths),
        (None, Some(json)) => serde_json::from_slice(json),
        (None, None) => return Err("has no key .dockerconfigjson".into()),
    };
    let entries: Entries = entries
        .map_err(|error| format!("is not a Docker login file (line {}, column {})", error.line(), error.column()))?;

    let mut matching: Vec<_> = entries.iter().filter(|(key, _)| covers(key, host, repository)).collect();
    matching.sort_by_key(|(key, _)| (Reverse(split_key(key).1.len()), key.contains('*')));
    let logins: Vec<_> = matching.into_iter().filter_map(|(_, entry)| entry.login()).collect();
    if logins.is_empty() { Err(format!("has no user and password for {host}")) } else { Ok(logins) }
}

impl Entry {
    fn login(&self) -> Option<Login> {
        if self.auth.is_empty() {
            return (!self.username.is_empty()).then(|| Login(format!("{}:{}", self.username, self.password).into()));
        }
        // The `base64` command wraps a long token, and some tools leave the padding out.
        let decoded = BASE64_STANDARD_NO_PAD.decode(self.auth.replace(['\r', '\n', '='], "")).ok()?;
        // `echo` adds a line break, which no password ends in.
        let login = decoded.strip_suffix(b"\n").unwrap_or(&decoded);
        login.contains(&b':').then(|| Login(login.to_vec()))
    }
}

/// The host and the path of a key such as `https://index.docker.io/v1/` or `*.example.com/team`.
fn split_key(key: &str) -> (String, &str) {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let path = match path.split_once('/').unwrap_or((path, "")) {
        ("v1" | "v2", rest) => rest,
        _ => path,
    };
    (canonical_host(host), path.trim_end_matches('/'))
}

fn covers(key: &str, host: &str, repository: &str) -> bool {
    let (pattern, path) = split_key(key);
    let ((patterns, pattern_port), (labels, port)) = (split_port(&pattern), split_port(host));
    let (patterns, labels) = (patterns.split('.'), labels.split('.'));
    let matches = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    pattern_port == port
        && patterns.clone().count() == labels.clone().count()
        && patterns.zip(labels).all(matches)
        && repository.starts_with(path)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;

    use super::*;

    fn logins(key: &str, content: impl ToString, image: &str) -> Result<Vec<String>, String> {
        let data = [(key.to_owned(), ByteString(content.to_string().into()))];
        let secret = Secret { data: Some(data.into()), ..Default::default() };
        let logins = logins_in(&secret, &ImageName::parse(image).unwrap())?;
        Ok(logins.into_iter().map(|login| String::from_utf8(login.0).unwrap()).collect())
    }

    #[test]
    fn a_login_goes_only_to_its_own_registry() {
        for (key, host, repository, is_covered) in [
            ("https://index.docker.io/v1/", "docker.io", "studio/game", true),
            ("https://index.docker.io/v1/", "a.example", "game", false),
            ("a.example", "a.example:5000", "game", false),
            ("a.example", "a.example.org", "game", false),
            ("*.a.example", "eu.a.example", "game", true),
            ("*.a.example", "a.example", "game", false),
            ("*-docker.a.example", "eu-docker.a.example", "game", true),
            ("a.example/team/", "a.example", "team/game", true),
            ("a.example/team", "a.example", "other/game", false),
        ] {
            assert_eq!(covers(key, host, repository), is_covered, "{key} {host}/{repository}");
        }
    }

    #[test]
    fn both_formats_are_read_as_people_write_them() {
        let entries = json!({
            "a.example": {"username": "ada", "password": "p:w"},
            "a.example/team": {"auth": "Ym9iOn\nB3Cg"},
        });
        let expected = Ok(vec!["bob:pw".to_owned(), "ada:p:w".to_owned()]);
        assert_eq!(logins(".dockercfg", &entries, "a.example/team/game"), expected);
        let with_mark = format!("\u{feff}{}\r\n", json!({"auths": entries}));
        assert_eq!(logins(".dockerconfigjson", with_mark, "a.example/team/game"), expected);
    }

    #[test]
    fn a_useless_secret_is_explained_and_not_quoted() {
        let error = |key, content: &str| logins(key, content, "a.example/game").unwrap_err();
        assert_eq!(error("password", "hunter2"), "has no key .dockerconfigjson");
        assert_eq!(error(".dockercfg", r#""hunter2""#), "is not a Docker login file (line 1, column 9)");
        let in_keychain = r#"{"auths": {"a.example": {}}, "credsStore": "desktop"}"#;
        assert_eq!(error(".dockerconfigjson", in_keychain), "has no user and password for a.example");
    }
}
