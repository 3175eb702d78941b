//! Making responses.

use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Body;

pub fn response<B>(status: StatusCode, content_type: &'static str, body: impl Into<B>) -> Response<B> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// Drops `guard` only once the response has been sent, or its reader has gone.
pub(crate) fn hold_until_sent<B: Body>(
    guard: impl Sized,
    response: Response<B>,
) -> Response<impl Body<Data = B::Data, Error = B::Error>> {
    // Unlike `map_frame`, this leaves the body's length known.
    response.map(|body| {
        body.map_err(move |error| {
            let _held = &guard;
            error
        })
    })
}
