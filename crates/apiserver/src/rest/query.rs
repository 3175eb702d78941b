//! Query parameters.

use std::str::FromStr;

use crate::{
    failure::{self, Outcome},
    registry::FieldValidation,
};

pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub(crate) fn parse(text: &str) -> Self {
        Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    /// An empty value counts as none.
    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        let found = self.0.iter().find(|(key, value)| key == name && !value.is_empty());
        found.map(|(_, value)| value.as_str())
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(super) fn parsed<T: FromStr>(&self, name: &str) -> Outcome<Option<T>> {
        let parse = |value: &str| value.parse().map_err(|_| failure::bad_request(format!("invalid {name}: {value:?}")));
        self.get(name).map(parse).transpose()
    }

    /// For the parameters in which zero means "any" or "no limit".
    pub(super) fn nonzero(&self, name: &str) -> Outcome<Option<u64>> {
        Ok(self.parsed(name)?.filter(|&number| number != 0))
    }

    pub(super) fn dry_run(&self) -> Outcome<bool> {
        self.get("dryRun").map_or(Ok(false), parse_dry_run)
    }

    pub(super) fn field_validation(&self) -> Outcome<FieldValidation> {
        match self.get("fieldValidation") {
            Some("Ignore") => Ok(FieldValidation::Ignore),
            Some("Warn") | None => Ok(FieldValidation::Warn),
            Some("Strict") => Ok(FieldValidation::Strict),
            Some(other) => {
                Err(failure::unprocessable(format!("fieldValidation must be Ignore, Warn or Strict, not {other:?}")))
            }
        }
    }
}

pub(super) fn parse_dry_run(value: &str) -> Outcome<bool> {
    match value {
        "All" => Ok(true),
        other => Err(failure::unprocessable(format!("dryRun must be All, not {other:?}"))),
    }
}
