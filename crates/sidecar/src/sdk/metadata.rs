//! The calls that set labels and annotations. Each is checked as it will be stored, so that a write
//! that was accepted can apply.

use regatta_model::{keys, names};
use tonic::Status;

use super::{Answer, Sdk};
use crate::{changes::Change, proto::Empty};

/// The rest is left for the marks of later writes, and the receipts of request ids.
const MOST_ANNOTATION_BYTES: usize = names::MAX_ANNOTATIONS_SIZE - (40 << 10);

impl Sdk {
    pub(crate) fn set_label(&self, key: &str, value: &str) -> Answer {
        self.note("setlabel", &[key, value]);
        let key = prefixed(key)?;
        names::check_label_value(value)
            .map_err(|detail| Status::invalid_argument(format!("invalid label value {value:?}: {detail}")))?;
        self.submit(|_| Ok(Change::Label { key, value: value.into() })).map(|()| Empty {})
    }

    pub(crate) fn set_annotation(&self, key: &str, value: &str) -> Answer {
        self.note("setannotation", &[key, value]);
        let key = prefixed(key)?;
        self.submit(|ledger| {
            let others = ledger.annotations().into_iter().filter(|(other, _)| **other != key);
            let size = others.map(|(key, value)| key.len() + value.len()).sum::<usize>() + key.len() + value.len();
            if size > MOST_ANNOTATION_BYTES {
                return Err(Status::invalid_argument("the server's annotations would be larger than 216 KiB"));
            }
            Ok(Change::Annotation { key, value: value.into() })
        })?;
        Ok(Empty {})
    }
}

fn prefixed(key: &str) -> Answer<String> {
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
