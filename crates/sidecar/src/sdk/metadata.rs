//! The calls that set labels and annotations. Each is checked as it will be stored, so that a write
//! that was accepted can apply.

use regatta_conventions::names;
use regatta_model::keys;
use tonic::Status;

use super::Sdk;
use crate::{
    call::{SdkResponse, SdkResult},
    changes::Change,
};

impl Sdk {
    pub(crate) fn set_label(&self, key: &str, value: &str) -> SdkResult {
        self.log_call("setlabel", &[key, value]);
        let key = prefixed(key)?;
        names::check_label_value(value)
            .map_err(|detail| Status::invalid_argument(format!("invalid label value {value:?}: {detail}")))?;
        self.accept(Change::Label { key, value: value.into() })?;
        Ok(SdkResponse::EMPTY)
    }

    pub(crate) fn set_annotation(&self, key: &str, value: &str) -> SdkResult {
        self.log_call("setannotation", &[key, value]);
        self.accept(Change::Annotation { key: prefixed(key)?, value: value.into() })?;
        Ok(SdkResponse::EMPTY)
    }
}

fn prefixed(key: &str) -> SdkResult<String> {
    let prefixed = format!("{}{key}", keys::SDK_PREFIX);
    names::check_label_key(key)
        .and(names::check_label_key(&prefixed))
        .map_err(|detail| Status::invalid_argument(format!("invalid key {prefixed:?}: {detail}")))?;
    Ok(prefixed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_is_only_valid_without_its_prefix_is_refused() {
        assert_eq!(prefixed("map").unwrap(), "agones.dev/sdk-map");
        for key in ["", "example.com/map", &"k".repeat(60)] {
            assert_eq!(prefixed(key).unwrap_err().code(), tonic::Code::InvalidArgument, "{key}");
        }
    }
}
