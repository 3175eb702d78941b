//! YAML in a request. It is slow to parse, so that happens away from the threads that serve requests.

use std::panic;

use bytes::Bytes;
use serde_json::Value;
use tokio::{sync::Semaphore, task::spawn_blocking};

use crate::{
    error::Error,
    json::{after_first_object, unambiguous_json},
    yaml::{self, Budget},
};

const MAX_SMALL_BYTES: usize = 16 << 10;

/// Large bodies take turns apart, so that they hold up no allocation and take one core at most.
static SMALL_PARSES: Semaphore = Semaphore::const_new(4);
pub(crate) static LARGE_PARSES: Semaphore = Semaphore::const_new(1);

/// The one document in a YAML body, which is UTF-8.
pub async fn read_body(bytes: Bytes) -> Result<Value, Error> {
    // Kubernetes' clients send an apply as JSON under YAML's content type. The YAML parser refuses some valid JSON.
    if after_first_object(&bytes).is_some_and(<[u8]>::is_empty) {
        return unambiguous_json(&bytes);
    }
    let parses = if bytes.len() <= MAX_SMALL_BYTES { &SMALL_PARSES } else { &LARGE_PARSES };
    let turn = parses.acquire().await.map_err(|error| Error::new(None, error))?;
    let parse = spawn_blocking(move || {
        // The parse goes on when its client leaves.
        let _turn = turn;
        only_document(&bytes)
    });
    parse.await.unwrap_or_else(|error| match error.try_into_panic() {
        Ok(cause) => panic::resume_unwind(cause),
        Err(cancelled) => Err(Error::new(None, cancelled)),
    })
}

pub(crate) fn only_document(bytes: &[u8]) -> Result<Value, Error> {
    let text = str::from_utf8(bytes).map_err(|error| Error::new(None, error))?;
    let mut documents = yaml::documents(text, Budget::of_body(bytes.len()))?.into_iter();
    match (documents.next(), documents.next()) {
        (Some(only), None) => only.check_unique_keys().map(|()| only.value),
        (_, Some(second)) => Err(Error::new(second.lines.first, "a second document begins; send one at a time")),
        (None, None) => Err(Error::new(None, "it is empty")),
    }
}
