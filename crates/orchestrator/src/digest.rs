use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};

pub(crate) fn sha256(text: &str) -> Vec<u8> {
    digest(&SHA256, text.as_bytes()).as_ref().into()
}

/// The first `bytes` of the text's SHA-256, in base64.
pub(crate) fn short_digest(text: &str, bytes: usize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&sha256(text)[..bytes])
}
