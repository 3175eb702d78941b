use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::digest::{SHA256, digest};

/// The first `bytes` of the text's SHA-256, in base64.
pub(crate) fn short_digest(text: &str, bytes: usize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, text.as_bytes()).as_ref()[..bytes])
}
