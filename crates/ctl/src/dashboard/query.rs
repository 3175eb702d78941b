//! The parameters of one of the page's requests.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::Context;
use regatta_runtime::Key;

pub(super) struct Query(BTreeMap<String, String>);

impl Query {
    pub(super) fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(super) fn text(&self, name: &str) -> anyhow::Result<&str> {
        self.get(name).with_context(|| format!("the request lacks `{name}`"))
    }

    pub(super) fn number<N: FromStr>(&self, name: &str) -> anyhow::Result<N> {
        self.text(name)?.parse().ok().with_context(|| format!("`{name}` must be a whole number, and not a huge one"))
    }

    /// The object that the request is about.
    pub(super) fn subject(&self) -> anyhow::Result<Key> {
        Ok(Key::new(self.text("namespace")?, self.text("name")?))
    }

    /// A parameter of the form `NAMESPACE/NAME`.
    pub(super) fn key(&self, name: &str) -> Option<Key> {
        self.get(name)?.split_once('/').map(|(namespace, name)| Key::new(namespace, name))
    }
}
