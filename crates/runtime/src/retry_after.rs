//! Sends a request again when the API server asks for that, as Go's client does.

use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use kube::client::Body;

const MAX_RETRIES: u32 = 10;

/// A client that waits as long as `Retry-After` says, and then sends the request again, up to ten times. A POST
/// is sent again only after a 429: after a 5xx it may have taken effect, and a second could take a second server.
///
/// It is for a client whose `default_retry` is off. That option also repeats failures that name no time, for minutes.
pub fn with_retry_after(client: kube::Client) -> kube::Client {
    let namespace = client.default_namespace().to_owned();
    kube::Client::new(tower::service_fn(move |request| send(client.clone(), request)), namespace)
}

async fn send(client: kube::Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let mut retries = 0;
    loop {
        let reply = client.send(Request::from_parts(head.clone(), body.clone().into())).await?;
        let Some(delay) = delay(&head.method, &reply).filter(|_| retries < MAX_RETRIES) else { return Ok(reply) };
        drop(reply);
        tokio::time::sleep(delay).await;
        retries += 1;
    }
}

fn delay(method: &Method, reply: &Response<Body>) -> Option<Duration> {
    let status = reply.status();
    let may_repeat = status == StatusCode::TOO_MANY_REQUESTS || (status.is_server_error() && method != Method::POST);
    let seconds = reply.headers().get(RETRY_AFTER).filter(|_| may_repeat)?;
    seconds.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::Arc};

    use parking_lot::Mutex;
    use tokio::time::Instant;

    use super::*;

    /// The caller's code, and the second of each attempt, when the first `failures` get this answer.
    async fn attempts(
        method: Method,
        failures: usize,
        code: u16,
        retry_after: Option<&'static str>,
    ) -> (u16, Vec<u64>) {
        let (start, seconds) = (Instant::now(), Arc::new(Mutex::new(Vec::new())));
        let noted = seconds.clone();
        let server = tower::service_fn(move |request: Request<Body>| {
            noted.lock().push(start.elapsed().as_secs());
            let mut reply = Response::builder().status(if noted.lock().len() > failures { 201 } else { code });
            if let Some(seconds) = retry_after {
                reply = reply.header(RETRY_AFTER, seconds);
            }
            async move {
                assert_eq!(request.into_body().collect_bytes().await.unwrap(), "body");
                Ok::<_, Infallible>(reply.body(Body::empty()).unwrap())
            }
        });
        let request = Request::builder().method(method).uri("/").body(b"body".to_vec().into()).unwrap();
        let reply = with_retry_after(kube::Client::new(server, "default")).send(request).await.unwrap();
        (reply.status().as_u16(), seconds.lock().clone())
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_is_sent_again_only_when_and_if_the_server_asks() {
        assert_eq!(attempts(Method::POST, 2, 429, Some("3")).await, (201, vec![0, 3, 6]));
        assert_eq!(attempts(Method::PUT, 1, 500, Some("1")).await, (201, vec![0, 1]));
        assert_eq!(attempts(Method::POST, 1, 504, Some("1")).await, (504, vec![0]));
        assert_eq!(attempts(Method::POST, 99, 429, Some("1")).await, (429, (0..=10).collect()));
        assert_eq!(attempts(Method::PUT, 1, 503, None).await, (503, vec![0]));
        assert_eq!(attempts(Method::PUT, 1, 409, Some("1")).await, (409, vec![0]));
    }
}
