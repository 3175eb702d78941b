//! Asks Kubernetes whether a user may do what it asks of the aggregated API.

use std::{
    collections::HashMap,
    fmt::{self, Display},
    time::Duration,
};

use http::StatusCode;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, api::PostParams};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::{
    discovery::{GROUP, RESOURCE},
    front_proxy::User,
    response::{StatusError, status_error},
};

/// As long as Kubernetes' own extension servers remember a yes.
const CACHE_TTL: Duration = Duration::from_secs(10);
/// A replica that is cut off must send its callers elsewhere, not hold them.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    Allocate,
    ReadLog { pod: String },
}

impl Action {
    fn attributes(&self, namespace: &str) -> ResourceAttributes {
        let common =
            ResourceAttributes { version: Some("v1".into()), namespace: Some(namespace.into()), ..Default::default() };
        match self {
            Self::Allocate => ResourceAttributes {
                verb: Some("create".into()),
                group: Some(GROUP.into()),
                resource: Some(RESOURCE.into()),
                ..common
            },
            Self::ReadLog { pod } => ResourceAttributes {
                verb: Some("get".into()),
                resource: Some("pods".into()),
                subresource: Some("log".into()),
                name: Some(pod.clone()),
                ..common
            },
        }
    }
}

impl Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allocate => write!(formatter, "create {RESOURCE}.{GROUP}"),
            Self::ReadLog { pod } => write!(formatter, "get pods/log of {pod:?}"),
        }
    }
}

pub(crate) struct Authorizer {
    reviews: Api<SubjectAccessReview>,
    allowed_until: Mutex<HashMap<(User, Action, String), Instant>>,
}

impl Authorizer {
    pub(crate) fn new(kube: kube::Client) -> Self {
        Self { reviews: Api::all(kube), allowed_until: Mutex::default() }
    }

    pub(crate) async fn check(&self, user: User, action: Action, namespace: &str) -> Result<(), StatusError> {
        let question = (user.clone(), action.clone(), namespace.to_owned());
        let now = Instant::now();
        if self.allowed_until.lock().get(&question).is_some_and(|until| now < *until) {
            return Ok(());
        }
        let review = review(user, action.attributes(namespace));
        let answer = timeout(REVIEW_TIMEOUT, self.reviews.create(&PostParams::default(), &review)).await;
        let answer = answer.map_err(|_| unchecked("the API server did not answer"))?.map_err(unchecked)?;
        if !answer.status.is_some_and(|status| status.allowed) {
            let message = format!("user {:?} cannot {action} in the namespace {namespace:?}", question.0.name);
            return Err(status_error(StatusCode::FORBIDDEN, "Forbidden", message));
        }
        let mut allowed_until = self.allowed_until.lock();
        allowed_until.retain(|_, until| now < *until);
        allowed_until.insert(question, now + CACHE_TTL);
        Ok(())
    }
}

fn unchecked(why: impl Display) -> StatusError {
    let message = format!("cannot check the caller's rights: {why}");
    status_error(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
}

fn review(User { name, uid, groups, extra }: User, action: ResourceAttributes) -> SubjectAccessReview {
    let spec = SubjectAccessReviewSpec {
        user: Some(name),
        uid,
        groups: Some(groups),
        extra: Some(extra),
        resource_attributes: Some(action),
        ..Default::default()
    };
    SubjectAccessReview { spec, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use kube::client::Body;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_replica_that_is_cut_off_refuses_with_503_in_good_time() {
        let silent = tower::service_fn(|_: http::Request<Body>| pending::<kube::Result<http::Response<Body>>>());
        let authorizer = Authorizer::new(kube::Client::new(silent, "default"));
        let checked =
            timeout(Duration::from_secs(11), authorizer.check(User::default(), Action::Allocate, "default")).await;
        assert_eq!(checked.unwrap().unwrap_err().code, 503);
    }
}
