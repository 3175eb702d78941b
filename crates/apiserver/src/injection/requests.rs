//! Failing and counting requests.

use std::{collections::VecDeque, sync::Arc};

use http::StatusCode;
use kube::core::{Status, response::reason};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::status_error::{self, StatusError};

/// A faulty client's requests with one verb for one kind, from
/// [`Faults::requests`](crate::Faults::requests).
///
/// Faults queue up in the order that they were asked for, and each request takes the next one.
/// `usize::MAX` times lasts until [`heal`](Self::heal).
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use regatta_apiserver::{Faults, Verb};
/// # async fn test(faults: Faults) {
/// let patches = faults.requests::<ConfigMap>(Verb::Patch);
/// patches.conflict(2).lose_reply(1);
/// // The controller under test gets through at its fourth attempt.
/// patches.wait_for_count(4).await;
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Requests {
    /// Each with the number of requests that it has yet to fail, which is never zero.
    script: Arc<Mutex<VecDeque<(usize, InjectedFault)>>>,
    answered: watch::Sender<usize>,
}

#[derive(Clone, Debug)]
pub(super) enum InjectedFault {
    Status(StatusError),
    LostReply,
}

impl Requests {
    pub(super) fn new() -> Self {
        Self { script: Arc::default(), answered: watch::Sender::new(0) }
    }

    /// Refuses the next `times` requests with a 409 `Conflict`, as if another writer had been first.
    pub fn conflict(&self, times: usize) -> &Self {
        self.fail(times, 409)
    }

    /// Refuses the next `times` requests with this HTTP status code and its usual reason. They do
    /// not reach the server. A code below 400 is sent as 500.
    pub fn fail(&self, times: usize, code: u16) -> &Self {
        let error = status_error::new(code, &usual_reason(code), "the test made this request fail");
        self.fail_with(times, *error)
    }

    /// Like [`fail`](Self::fail), with a status of your own.
    pub fn fail_with(&self, times: usize, status: Status) -> &Self {
        self.queue(times, InjectedFault::Status(status.boxed()))
    }

    /// Lets the server carry out the next `times` requests, and then breaks the connection: the
    /// caller gets a [`kube::Error::Service`], and cannot tell that its write has landed.
    pub fn lose_reply(&self, times: usize) -> &Self {
        self.queue(times, InjectedFault::LostReply)
    }

    /// Cancels the faults that have not struck yet.
    pub fn heal(&self) {
        self.script.lock().clear();
    }

    /// How many requests have been answered since the client was made, failed ones included. A
    /// watch counts once it is open.
    pub fn count(&self) -> usize {
        *self.answered.borrow()
    }

    /// Waits until [`count`](Self::count) is at least `count`. It has no timeout.
    pub async fn wait_for_count(&self, count: usize) {
        // The wait fails only without a sender, and `self` is one.
        let _ = self.answered.subscribe().wait_for(|&answered| answered >= count).await;
    }

    fn queue(&self, times: usize, fault: InjectedFault) -> &Self {
        self.script.lock().extend((times > 0).then_some((times, fault)));
        self
    }

    pub(super) fn next_fault(&self) -> Option<InjectedFault> {
        let mut script = self.script.lock();
        let (times, fault) = script.pop_front()?;
        if times > 1 {
            script.push_front((times - 1, fault.clone()));
        }
        Some(fault)
    }

    pub(super) fn count_answer(&self) {
        self.answered.send_modify(|count| *count += 1);
    }
}

/// Mostly HTTP's name for the code, as one word.
fn usual_reason(code: u16) -> String {
    let name = match code {
        410 => reason::EXPIRED,
        413 => reason::REQUEST_ENTITY_TOO_LARGE,
        422 => reason::INVALID,
        500 => reason::INTERNAL_ERROR,
        504 => "Timeout",
        _ => StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason()).unwrap_or_default(),
    };
    name.replace(' ', "")
}
