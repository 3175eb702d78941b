//! Bounds the requests that a port works on, and the bytes of their bodies. What does not fit is refused, not queued.

use std::{
    fmt::Display,
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use crate::response::hold_until_sent;

/// Enough for 10,000 servers that all write while 10,000 allocations wait.
const MAX_REQUESTS: usize = 1 << 15;
const MAX_BODY_BYTES: usize = 128 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// A limit on how much of something is in use at once. Clones share it.
#[derive(Clone)]
pub struct Quota(Arc<Semaphore>);

/// A share of some quotas, which is given back when it is dropped.
#[must_use]
pub struct Permit(Vec<OwnedSemaphorePermit>);

impl Quota {
    pub fn new(max: usize) -> Self {
        Self(Semaphore::new(max.min(Semaphore::MAX_PERMITS)).into())
    }

    pub fn try_acquire(&self) -> Option<Permit> {
        self.take(1).map(|permit| Permit(vec![permit]))
    }

    fn take(&self, amount: usize) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_many_owned(amount.try_into().ok()?).ok()
    }
}

impl Permit {
    /// Keeps the permit until the response has been sent, or its reader has gone.
    pub fn until_sent<B: Body>(self, response: Response<B>) -> Response<impl Body<Data = B::Data, Error = B::Error>> {
        hold_until_sent(self, response)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BodyError {
    #[error("too many requests are in progress; try again")]
    Busy,
    #[error("the body is larger than {mebibytes} MiB")]
    TooLarge { mebibytes: usize },
    #[error("the body did not arrive in time")]
    TooSlow,
    #[error("cannot read the body: {0}")]
    Broken(String),
}

/// Clones share their quotas.
#[derive(Clone)]
pub struct BodyLimiter {
    max_body_mib: usize,
    requests: Quota,
    bytes: Quota,
}

impl BodyLimiter {
    pub fn new(max_body_mib: usize) -> Self {
        Self::with_capacity(max_body_mib, MAX_REQUESTS, MAX_BODY_BYTES)
    }

    pub fn with_capacity(max_body_mib: usize, requests: usize, bytes: usize) -> Self {
        Self { max_body_mib, requests: Quota::new(requests), bytes: Quota::new(bytes) }
    }

    /// Reads a request's body. Keep the permit for as long as the request is worked on.
    pub async fn read(&self, body: impl Body<Data = Bytes, Error: Display>) -> Result<(Bytes, Permit), BodyError> {
        let mut permit = self.requests.try_acquire().ok_or(BodyError::Busy)?;
        let mut body = pin!(body);
        match timeout(BODY_TIMEOUT, self.collect(body.as_mut())).await.map_err(|_| BodyError::TooSlow)? {
            Ok((bytes, held)) => {
                permit.0.push(held);
                Ok((bytes, permit))
            }
            Err(refusal @ (BodyError::Busy | BodyError::TooLarge { .. })) => {
                // A client that is still sending would see a reset connection, and not the refusal.
                // One that sends for longer than this gets the reset all the same.
                _ = timeout(DISCARD_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
                Err(refusal)
            }
            Err(failure) => Err(failure),
        }
    }

    /// Bytes count as they arrive, so announcing a large body takes nothing from others.
    async fn collect(
        &self,
        mut body: Pin<&mut impl Body<Data = Bytes, Error: Display>>,
    ) -> Result<(Bytes, OwnedSemaphorePermit), BodyError> {
        let mut bytes = Vec::new();
        let mut held = self.bytes.take(0).ok_or(BodyError::Busy)?;
        while let Some(frame) = body.frame().await {
            let data = frame.map_err(|error| BodyError::Broken(error.to_string()))?.into_data().unwrap_or_default();
            if bytes.len() + data.len() > self.max_body_mib << 20 {
                return Err(BodyError::TooLarge { mebibytes: self.max_body_mib });
            }
            held.merge(self.bytes.take(data.len()).ok_or(BodyError::Busy)?);
            bytes.extend_from_slice(&data);
        }
        Ok((bytes.into(), held))
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{StreamExt, stream};
    use http_body_util::{Full, StreamBody};
    use hyper::body::Frame;
    use tokio::time::Instant;

    use super::*;

    fn sized(bytes: usize) -> Full<Bytes> {
        vec![0; bytes].into()
    }

    /// These bytes, and then silence.
    fn stalled(bytes: usize) -> impl Body<Data = Bytes, Error = Infallible> {
        StreamBody::new(stream::iter([Ok(Frame::data(Bytes::from(vec![0; bytes])))]).chain(stream::pending()))
    }

    #[tokio::test]
    async fn a_request_and_its_bytes_count_until_its_response_has_gone() {
        for (limiter, size) in
            [(BodyLimiter::with_capacity(1, 1, 100), 0), (BodyLimiter::with_capacity(1, 100, 15), 10)]
        {
            let (_, permit) = limiter.read(sized(size)).await.unwrap();
            let reply = permit.until_sent(Response::new(sized(1)));
            assert_eq!(limiter.read(sized(size)).await.err(), Some(BodyError::Busy));
            drop(reply);
            assert!(limiter.read(sized(size)).await.is_ok());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_is_too_large_or_never_ends_is_refused_in_time_and_keeps_no_permit() {
        let limiter = BodyLimiter::with_capacity(1, 1, 1 << 20);
        let too_large = BodyError::TooLarge { mebibytes: 1 };
        for (size, refusal, limit) in [(2 << 20, too_large, DISCARD_TIMEOUT), (1, BodyError::TooSlow, BODY_TIMEOUT)] {
            let start = Instant::now();
            assert_eq!(
                (limiter.read(stalled(size)).await.err(), start.elapsed().as_secs()),
                (Some(refusal), limit.as_secs())
            );
        }
        assert_eq!(limiter.read(sized(1 << 20)).await.unwrap().0.len(), 1 << 20);
    }
}
