//! The layer between a checked client and the one that it wraps.

use std::sync::{Arc, Weak};

use http::{Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;
use tower::BoxError;

use super::{
    needs::{self, Inspector, Stop},
    usage::Usage,
};
use crate::rest::response;

pub(super) struct Relay {
    pub(super) inner: kube::Client,
    pub(super) inspector: Inspector,
    pub(super) usage: Weak<Usage>,
    pub(super) checks_owners: bool,
}

impl Relay {
    pub(super) async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        match self.authorized(request).await {
            Ok(request) => Ok(self.inner.send(request).await?),
            Err(Stop::Refused(status)) => {
                let (head, body) = response::error(&status).into_parts();
                let body = body.collect().await?.to_bytes();
                Ok(Response::from_parts(head, body.into()))
            }
            Err(Stop::Answered(response)) => Ok(*response),
            // Unboxed, since kube knows its own errors by their type.
            Err(Stop::Failed(error)) => Err((*error).into()),
        }
    }

    async fn authorized(&self, request: Request<Body>) -> Result<Request<Body>, Stop> {
        let (head, body) = request.into_parts();
        let right = needs::by_path(&head).map_err(Stop::Refused)?;
        self.usage()?.authorize(&right).map_err(Stop::Refused)?;

        let body = body.collect_bytes().await?;
        let further = self.inspector.further(&right, &head, &body).await?;
        let for_owners = further.for_owners.iter().filter(|_| self.checks_owners);
        let usage = self.usage()?;
        further.create.iter().chain(for_owners).try_for_each(|right| usage.authorize(right)).map_err(Stop::Refused)?;
        Ok(Request::from_parts(head, body.into()))
    }

    /// Once the `Rbac` is gone, nothing could fail the test, so no request may seem to have been checked.
    fn usage(&self) -> Result<Arc<Usage>, Stop> {
        let dropped =
            || kube::Error::Service("this client's Rbac was dropped; keep it until the test ends".into()).into();
        self.usage.upgrade().ok_or_else(dropped)
    }
}
