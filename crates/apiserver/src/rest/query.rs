//! Query parameters.

use std::str::FromStr;

use http::{HeaderMap, header::USER_AGENT};

use crate::{
    registry::FieldValidation,
    status_error::{self, ApiResult},
};

const MAX_MANAGER_BYTES: usize = 128;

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

    pub(super) fn parsed<T: FromStr>(&self, name: &str) -> ApiResult<Option<T>> {
        let parse =
            |value: &str| value.parse().map_err(|_| status_error::bad_request(format!("invalid {name}: {value:?}")));
        self.get(name).map(parse).transpose()
    }

    /// For the parameters in which zero means "any" or "no limit".
    pub(super) fn nonzero(&self, name: &str) -> ApiResult<Option<u64>> {
        Ok(self.parsed(name)?.filter(|&number| number != 0))
    }

    pub(super) fn dry_run(&self) -> ApiResult<bool> {
        self.get("dryRun").map_or(Ok(false), parse_dry_run)
    }

    /// `fieldManager`, or else the program that the `User-Agent` header names.
    pub(super) fn manager<'a>(&'a self, headers: &'a HeaderMap) -> ApiResult<Option<&'a str>> {
        let Some(name) = self.get("fieldManager") else {
            let agent = headers.get(USER_AGENT).and_then(|agent| agent.to_str().ok()?.split('/').next());
            return Ok(agent.filter(|name| !name.is_empty()).map(|name| name.get(..MAX_MANAGER_BYTES).unwrap_or(name)));
        };
        if name.len() > MAX_MANAGER_BYTES || name.contains(char::is_control) {
            let message = format!("fieldManager must be printable, and at most {MAX_MANAGER_BYTES} bytes long");
            return Err(status_error::unprocessable(message));
        }
        Ok(Some(name))
    }

    /// Checks the options of a patch, and returns whether it is forced.
    pub(super) fn force(&self, is_apply: bool) -> ApiResult<bool> {
        let reason = match (is_apply, self.get("fieldManager"), self.get("force")) {
            (true, None, _) => "fieldManager: Required value: is required for apply patch",
            (false, _, Some(_)) => "force: Forbidden: may not be specified for non-apply patch",
            _ => return Ok(self.flag("force")),
        };
        Err(status_error::unprocessable(format!(r#"PatchOptions.meta.k8s.io "" is invalid: {reason}"#)))
    }

    pub(super) fn field_validation(&self) -> ApiResult<FieldValidation> {
        match self.get("fieldValidation") {
            Some("Ignore") => Ok(FieldValidation::Ignore),
            Some("Warn") | None => Ok(FieldValidation::Warn),
            Some("Strict") => Ok(FieldValidation::Strict),
            Some(other) => Err(status_error::unprocessable(format!(
                "fieldValidation must be Ignore, Warn or Strict, not {other:?}"
            ))),
        }
    }
}

pub(super) fn parse_dry_run(value: &str) -> ApiResult<bool> {
    match value {
        "All" => Ok(true),
        other => Err(status_error::unprocessable(format!("dryRun must be All, not {other:?}"))),
    }
}
