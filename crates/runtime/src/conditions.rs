//! The conditions in a status.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

/// Makes the conditions of an object's next status.
///
/// Each has the object's generation, and keeps its `lastTransitionTime` until it turns from true to false or back. So a
/// status that says nothing new is equal to the stored one, and need not be written.
///
/// ```
/// # use k8s_openapi::api::core::v1::Service;
/// # use regatta_runtime::Conditions;
/// # let service = Service::default();
/// let first = [Conditions::after(&service, &[]).of("Ready", false, "NoAddress", "It waits for an address")];
/// let second = [Conditions::after(&service, &first).of("Ready", false, "NoAddress", "It waits for an address")];
/// assert_eq!(first, second);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conditions<'a> {
    stored: &'a [Condition],
    generation: Option<i64>,
    now: Option<Timestamp>,
}

impl<'a> Conditions<'a> {
    /// For `object`, whose status has `stored`.
    pub fn after(object: &impl kube::Resource, stored: &'a [Condition]) -> Self {
        Self { stored, generation: object.meta().generation, now: None }
    }

    /// Dates transitions to `now`, and reads no clock.
    pub fn at(self, now: Timestamp) -> Self {
        Self { now: Some(now), ..self }
    }

    /// The condition of this type. The reason is one word in UpperCamelCase; the message is for people.
    pub fn of(&self, type_: &str, is_true: bool, reason: &str, message: impl Into<String>) -> Condition {
        let status = if is_true { "True" } else { "False" };
        let unchanged = self.stored.iter().find(|stored| stored.type_ == type_ && stored.status == status);
        let since = unchanged.map(|stored| stored.last_transition_time.0).or(self.now);
        Condition {
            type_: type_.into(),
            status: status.into(),
            reason: reason.into(),
            message: message.into(),
            observed_generation: self.generation,
            last_transition_time: Time(since.unwrap_or_else(regatta_determinism::now)),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;

    use super::*;

    #[test]
    fn only_a_change_of_status_is_a_transition() {
        let mut service = Service::default();
        let [early, late] = [1, 2].map(|second| Timestamp::from_second(second).unwrap());
        let stored = [Conditions::after(&service, &[]).at(early).of("Ready", false, "Starting", "")];
        service.metadata.generation = Some(2);
        let next = Conditions::after(&service, &stored).at(late);

        let reworded = next.of("Ready", false, "Crashed", "exit code 1");
        assert_eq!((reworded.last_transition_time.0, reworded.observed_generation), (early, Some(2)));
        assert_eq!(next.of("Ready", true, "Started", "").last_transition_time.0, late);
        assert_eq!(next.of("Degraded", false, "AsExpected", "").last_transition_time.0, late);
    }
}
