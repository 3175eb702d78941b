//! An allocation as all routes carry it.

use std::time::Duration;

use jiff::SignedDuration;
use kube::core::Status;
use regatta_api::{GameServerAllocation, keys};
use serde_json::Value;

/// The answer with warnings for the caller, or a refusal. One with the code 503 took nothing.
pub type Outcome = Result<(GameServerAllocation, Vec<String>), Box<Status>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub namespace: String,
    /// A GameServerAllocation, not yet validated.
    pub body: Value,
    pub dry_run: bool,
}

impl Request {
    pub fn id(&self) -> Option<&str> {
        self.option(keys::REQUEST_ID)
    }

    /// Zero too if it is malformed, which the allocator refuses.
    pub fn wait(&self) -> Duration {
        let written = self.option(keys::WAIT).and_then(|text| text.parse::<SignedDuration>().ok());
        written.and_then(|wait| wait.try_into().ok()).unwrap_or_default()
    }

    /// The same request, waiting for no longer than `limit`.
    pub fn waiting_at_most(&self, limit: Duration) -> Self {
        let mut request = self.clone();
        if self.wait() > limit
            && let Some(Value::Object(options)) = request.body.pointer_mut("/spec/metadata/annotations")
        {
            match limit.as_millis() {
                0 => options.remove(keys::WAIT),
                millis => options.insert(keys::WAIT.into(), format!("{millis}ms").into()),
            };
        }
        request
    }

    pub(crate) fn option(&self, key: &str) -> Option<&str> {
        self.body["spec"]["metadata"]["annotations"][key].as_str()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn waiting(wait: Value) -> Request {
        let body = json!({"spec": {"metadata": {"annotations": {keys::WAIT: wait}}}});
        Request { namespace: "default".into(), body, dry_run: false }
    }

    #[test]
    fn a_wait_is_shortened_but_never_lengthened() {
        let limited = |millis| waiting(json!("2s")).waiting_at_most(Duration::from_millis(millis));
        assert_eq!([limited(5000), limited(1500)], [waiting(json!("2s")), waiting(json!("1500ms"))]);
        assert_eq!(limited(1500).wait(), Duration::from_millis(1500));
        assert_eq!(limited(0).body, json!({"spec": {"metadata": {"annotations": {}}}}));
    }

    #[test]
    fn a_malformed_wait_is_left_for_the_allocator_to_refuse() {
        for wait in [json!("soon"), json!("-1s"), json!(20)] {
            assert_eq!(waiting(wait.clone()).waiting_at_most(Duration::ZERO), waiting(wait));
        }
    }
}
