//! Webhooks and Wasm modules. Each is asked on a task of its own, so that a slow one holds up nothing.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use kube::ResourceExt;
use parking_lot::Mutex;
use regatta_api::{Fleet, autoscaler::Wasm};
use regatta_wasm::{Limits, Plugin};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    task::{JoinSet, spawn_blocking},
    time::Instant,
};
use tracing::{Instrument, Span};

use super::{
    http::{CallError, Http},
    recommendation::{Recommendation, Remote},
};

const MAX_RESPONSE_BYTES: usize = 1 << 20;
const MAX_MODULE_BYTES: usize = 32 << 20;
/// The last answer stands through failures for this long, so that one does not make a chain flap.
const GRACE: Duration = Duration::from_secs(1);
const MODULE_LIMITS: Limits = Limits { time: Duration::from_secs(5), memory: 128 << 20 };

/// Asks one webhook or module for as long as it lives.
pub(super) struct Poller {
    latest: Arc<Mutex<Recommendation>>,
    _task: JoinSet<()>,
}

impl Poller {
    /// `fleet` gives the Fleet as it is now. `on_answer` is called after each answer.
    pub(super) fn start(
        remote: Remote,
        interval: Duration,
        fleet: impl Fn() -> Option<Arc<Fleet>> + Send + 'static,
        on_answer: impl Fn() + Send + 'static,
    ) -> Self {
        let latest = Arc::new(Mutex::new(Recommendation::Pending));
        let shared = latest.clone();
        let poll = async move {
            let mut caller = None;
            let mut failures = 0;
            let mut last_good_until = Instant::now();
            while let Some(fleet) = fleet() {
                let asked_at = Instant::now();
                let body = ask(&mut caller, &remote, review_request(&fleet)).await;
                let answer = body.and_then(|body| Ok(recommendation(&body)?));
                let retry_after = answer.as_ref().err().map_or(Duration::ZERO, |error| error.retry_after);
                failures = if answer.is_ok() { 0 } else { failures + 1 };
                if failures == 1 && *shared.lock() != Recommendation::Pending {
                    last_good_until = asked_at + GRACE;
                }
                if answer.is_ok() || Instant::now() + retry_after >= last_good_until {
                    *shared.lock() = answer.unwrap_or_else(|error| Recommendation::Failed(error.message));
                    on_answer();
                }
                tokio::time::sleep(pause(failures).min(interval).max(retry_after)).await;
            }
        };
        Self { latest, _task: JoinSet::from_iter([poll.in_current_span()]) }
    }

    pub(super) fn latest(&self) -> Recommendation {
        self.latest.lock().clone()
    }
}

fn pause(failures_in_a_row: u64) -> Duration {
    match failures_in_a_row {
        0 => Duration::MAX,
        1..=5 => Duration::from_millis(200),
        _ => Duration::from_secs(3),
    }
}

enum Caller {
    Webhook(Box<Http>),
    /// The instance and the function to call.
    Module(Arc<Mutex<Plugin>>, String),
}

/// Sets the caller up on first use, and again after that has failed.
async fn ask(caller: &mut Option<Caller>, remote: &Remote, review_request: Bytes) -> Result<Bytes, CallError> {
    let caller = match (caller.take(), remote) {
        (Some(ready), _) => caller.insert(ready),
        (None, Remote::Webhook(endpoint)) => caller.insert(Caller::Webhook(Http::new(endpoint)?.into())),
        (None, Remote::Wasm(wasm)) => caller.insert(load(wasm).await?),
    };
    match caller {
        Caller::Webhook(http) => http.fetch(Some(review_request), MAX_RESPONSE_BYTES).await,
        Caller::Module(plugin, function) => {
            let plugin = plugin.clone();
            let function = function.clone();
            Ok(off_thread(move || plugin.lock().call(&function, &review_request)).await?.into())
        }
    }
}

async fn load(wasm: &Wasm) -> Result<Caller, CallError> {
    let module = Http::new(&wasm.from.url)?.fetch(None, MAX_MODULE_BYTES).await?;
    let digest = ring::digest::digest(&ring::digest::SHA256, &module);
    let hash: String = digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    if wasm.hash.as_ref().is_some_and(|expected| !expected.eq_ignore_ascii_case(&hash)) {
        return Err(format!("hash mismatch: the module's SHA-256 is {hash}").into());
    }
    let config = wasm.config.clone().unwrap_or_default();
    let plugin = off_thread(move || Plugin::new(&module, config, MODULE_LIMITS)).await?;
    Ok(Caller::Module(Arc::new(plugin.into()), wasm.function.clone().unwrap_or("scale".into())))
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, regatta_wasm::Error> + Send + 'static,
) -> Result<T, String> {
    let span = Span::current();
    let joined = spawn_blocking(move || span.in_scope(work)).await.map_err(|error| error.to_string())?;
    joined.map_err(|error| error.to_string())
}

fn review_request(fleet: &Fleet) -> Bytes {
    let mut request = json!({
        "uid": uuid::Uuid::new_v4().to_string(),
        "name": fleet.name_any(),
        "namespace": fleet.namespace(),
        "status": fleet.status.clone().unwrap_or_default(),
    });
    for (field, entries) in [("labels", fleet.labels()), ("annotations", fleet.annotations())] {
        if !entries.is_empty() {
            request[field] = json!(entries);
        }
    }
    json!({"request": request, "response": null}).to_string().into()
}

fn recommendation(answer: &[u8]) -> Result<Recommendation, String> {
    // Go reads names in any case, and writes these for a struct without tags.
    #[derive(Deserialize)]
    struct Review {
        #[serde(alias = "Response")]
        response: Option<Response>,
    }
    #[derive(Deserialize)]
    struct Response {
        #[serde(default, alias = "Scale")]
        scale: bool,
        #[serde(alias = "Replicas")]
        replicas: Option<i32>,
    }
    let review: Review = serde_json::from_slice(answer).map_err(|error| format!("cannot read the answer: {error}"))?;
    match review.response.ok_or("the answer has no `response`")? {
        Response { scale: false, .. } => Ok(Recommendation::Keep),
        Response { replicas: Some(replicas @ 0..), .. } => Ok(Recommendation::Scale { replicas, bound: None }),
        _ => Err("the answer says to scale, but its `replicas` is missing or negative".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::fixtures::{fleet, merged};

    #[test]
    fn the_question_is_about_the_fleet() {
        let fleet =
            merged(json!(fleet("game:1", 2)), json!({"metadata": {"labels": {"a": "b"}}, "status": {"replicas": 2}}));
        let mut asked: Value = serde_json::from_slice(&review_request(&fleet)).unwrap();
        assert_eq!(asked["request"].as_object_mut().unwrap().remove("uid").unwrap().as_str().unwrap().len(), 36);
        let status = json!({
            "replicas": 2, "readyReplicas": 0, "reservedReplicas": 0, "allocatedReplicas": 0, "allocations": 0,
            "waitingRequests": 0,
        });
        let request = json!({"name": "fleet", "namespace": "ns", "labels": {"a": "b"}, "status": status});
        assert_eq!(asked, json!({"request": request, "response": null}));
    }

    #[test]
    fn only_a_whole_answer_scales() {
        let of = |answer: &str| recommendation(answer.as_bytes());
        assert_eq!(of(r#"{"response": {"scale": true, "replicas": 0}}"#), Ok(Recommendation::scale(0, None)));
        assert_eq!(of(r#"{"response": {"scale": false, "replicas": 9}}"#), Ok(Recommendation::Keep));
        assert_eq!(of(r#"{"Response": {"Scale": true, "Replicas": 5}}"#), Ok(Recommendation::scale(5, None)));
        for bad in ["", "{}", "null", r#"{"response": null}"#, r#"{"response": {"scale": true}}"#] {
            assert!(of(bad).is_err(), "{bad}");
        }
        for replicas in ["-1", "\"3\"", "3000000000"] {
            assert!(
                of(&format!(r#"{{"response": {{"scale": true, "replicas": {replicas}}}}}"#)).is_err(),
                "{replicas}"
            );
        }
    }
}
