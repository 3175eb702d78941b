//! Which pulls run or back off, and which Pods wait for them.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use regatta_conventions::flow_control::Backoff;
use regatta_runtime::Key;

use super::{logins::Login, name::ImageName};

const BACKOFF: Backoff = Backoff { base: Duration::from_secs(2), max: Duration::from_secs(300) };

/// Pods with equal requests share one pull. A mended Secret or archive makes a new one, which need not back off.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub(crate) name: ImageName,
    /// Of an archive's file.
    pub(crate) version: Option<String>,
    /// The namespace that the logins come from, if there are any.
    pub(crate) namespace: Option<String>,
    pub(crate) logins: Vec<Login>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Status {
    Pulling { progress: String },
    Failed { error: String, failures: u32 },
}

#[derive(Default)]
pub(crate) struct Pulls(HashMap<Request, Pull>);

struct Pull {
    /// A retry shows the last failure until it has progress to show.
    status: Status,
    failures: u32,
    /// `None` while it runs.
    retry_at: Option<Instant>,
    waiting: HashSet<Key>,
}

impl Pulls {
    /// Adds the Pod to those that wait. If the second value is true, the caller must pull, and then call `finish`.
    pub(crate) fn join(&mut self, request: &Request, pod: &Key, now: Instant) -> (Status, bool) {
        let pull = self.0.entry(request.clone()).or_insert_with(|| Pull {
            status: Status::Pulling { progress: format!("Pulling {}", request.name) },
            failures: 0,
            retry_at: Some(now),
            waiting: HashSet::new(),
        });
        pull.waiting.insert(pod.clone());
        (pull.status.clone(), pull.retry_at.take_if(|retry_at| *retry_at <= now).is_some())
    }

    pub(crate) fn set_progress(&mut self, request: &Request, progress: String) {
        if let Some(pull) = self.0.get_mut(request) {
            pull.status = Status::Pulling { progress };
        }
    }

    /// Gives the Pods to wake.
    pub(crate) fn finish(&mut self, request: &Request, result: Result<(), String>, now: Instant) -> HashSet<Key> {
        let Some(mut pull) = self.0.remove(request) else { return HashSet::new() };
        let waiting = std::mem::take(&mut pull.waiting);
        if let Err(error) = result {
            pull.retry_at = Some(now + BACKOFF.delay(pull.failures));
            pull.failures += 1;
            pull.status = Status::Failed { error, failures: pull.failures };
            self.0.insert(request.clone(), pull);
        }
        waiting
    }

    /// Forgets the failures that no Pod has come back to retry.
    pub(crate) fn forget_abandoned(&mut self, now: Instant) {
        self.0.retain(|_, pull| pull.retry_at.is_none_or(|retry_at| now < retry_at + BACKOFF.max));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request() -> Request {
        let name = ImageName::parse("localhost/game:1").unwrap();
        Request { name, version: None, namespace: None, logins: Vec::new() }
    }

    #[test]
    fn pods_share_one_pull_and_all_are_woken() {
        let (mut pulls, now, pods) = (Pulls::default(), Instant::now(), ["a", "b"].map(Key::cluster));
        assert_eq!(pods.each_ref().map(|pod| pulls.join(&request(), pod, now).1), [true, false]);
        assert_eq!(pulls.finish(&request(), Ok(()), now), pods.into());
    }

    #[test]
    fn the_wait_after_a_failure_doubles_up_to_a_limit() {
        let (mut pulls, mut now, pod) = (Pulls::default(), Instant::now(), Key::cluster("a"));
        pulls.join(&request(), &pod, now);
        for (failures, seconds) in (1..).zip([2, 4, 8, 16, 32, 64, 128, 256, 300, 300]) {
            pulls.finish(&request(), Err("no".into()), now);
            let failed = Status::Failed { error: "no".into(), failures };
            now += Duration::from_secs(seconds);
            pulls.forget_abandoned(now);
            assert_eq!(pulls.join(&request(), &pod, now - Duration::from_millis(1)), (failed.clone(), false));
            assert_eq!(pulls.join(&request(), &pod, now), (failed, true));
        }
    }
}
