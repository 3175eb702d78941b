//! One process's side of an election, as a state machine that is told the time.
//!
//! A Lease runs out when it has not changed for its duration by the local monotonic clock. The
//! times written in it are for people: another machine's wall clock cannot be trusted.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::ResourceExt;
use tokio::time::Instant;

use super::Election;
use crate::version_of;

/// Holds `IDENTITY CONTACT`, since a holder that is not Regatta would leave our last contact in place.
const CONTACT: &str = "regatta.dev/leader-contact";

#[derive(Debug, PartialEq)]
pub(super) enum ElectionAction {
    /// Create the Lease if it has no version; otherwise replace that version.
    Write {
        lease: Box<Lease>,
        give_up_at: Instant,
    },
    WaitUntil(Instant),
    Lost,
}

pub(super) struct Candidate {
    election: Election,
    seen: Option<Lease>,
    /// When the other holder's lease runs out, unless it is renewed.
    free_at: Instant,
    next_write_at: Instant,
    leads_until: Option<Instant>,
}

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub(super) fn holders_contact(lease: &Lease) -> Option<&str> {
    lease.annotations().get(CONTACT)?.strip_prefix(holder(lease)?)?.strip_prefix(' ')
}

impl Candidate {
    pub(super) fn new(election: Election, now: Instant) -> Self {
        Self { election, seen: None, free_at: now, next_write_at: now, leads_until: None }
    }

    pub(super) fn observe(&mut self, lease: Option<&Lease>, now: Instant) {
        // A deleted Lease frees nothing early: its holder may not know yet.
        let Some(lease) = lease else { return self.seen = None };
        if self.seen.as_ref().is_some_and(|seen| version_of(seen) >= version_of(lease)) {
            return;
        }
        self.seen = Some(lease.clone());
        self.free_at = now;
        if self.is_held_by_another() {
            let seconds = lease.spec.as_ref().and_then(|spec| u32::try_from(spec.lease_duration_seconds?).ok());
            self.free_at += seconds.map_or(self.election.lease_duration, |seconds| Duration::from_secs(seconds.into()));
            // So that a handover is taken at once, however recently a race was lost.
            self.next_write_at = now;
        }
    }

    /// A live read is the latest state even with a lower version, as after a restore of the API.
    pub(super) fn observe_live(&mut self, lease: Option<&Lease>, now: Instant) {
        self.seen.take_if(|seen| version_of(seen) != lease.and_then(version_of));
        self.observe(lease, now);
    }

    pub(super) fn step(&mut self, now: Instant, wall_clock: Timestamp) -> ElectionAction {
        if self.leads_until.is_some_and(|until| now >= until || self.is_held_by_another()) {
            return ElectionAction::Lost;
        }
        let by_deadline = |time: Instant| self.leads_until.map_or(time, |until| time.min(until));
        let due = self.free_at.max(self.next_write_at);
        if now < due {
            return ElectionAction::WaitUntil(by_deadline(due));
        }
        let give_up_at = by_deadline(now + self.election.lease_duration / 3);
        self.next_write_at = now + self.election.lease_duration / 7;
        ElectionAction::Write { lease: Box::new(self.claim(MicroTime(wall_clock))), give_up_at }
    }

    /// Notes a successful write, and returns until when it makes this process the leader.
    pub(super) fn won(&mut self, written: &Lease, sent_at: Instant) -> Instant {
        self.observe(Some(written), sent_at);
        // It counts from the sending, so that it ends well before any other process may take the Lease.
        *self.leads_until.insert(sent_at + self.election.renew_deadline())
    }

    fn is_held_by_another(&self) -> bool {
        self.seen.as_ref().and_then(holder).is_some_and(|holder| holder != self.election.identity)
    }

    fn claim(&self, now: MicroTime) -> Lease {
        let Election { lease: key, identity, contact, lease_duration } = &self.election;
        let mut lease = self.seen.clone().unwrap_or_default();
        lease.metadata.name = Some(key.name().into());
        lease.metadata.namespace = key.namespace().map(str::to_owned);
        lease.annotations_mut().insert(CONTACT.into(), format!("{identity} {contact}"));

        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.as_ref() != Some(identity) {
            spec.holder_identity = Some(identity.clone());
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = lease_duration.as_secs().try_into().ok();
        lease
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A candidate named `me`, and a clock in seconds.
    fn candidate() -> (Candidate, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        (Candidate::new(Election::new("ns", "lock", "me"), start), move |seconds| start + Duration::from_secs(seconds))
    }

    /// Its wall-clock time is far in the past, which must not matter.
    fn lease(holder: &str, version: u32) -> Lease {
        let spec =
            json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "2001-01-01T00:00:00.000000Z"});
        serde_json::from_value(json!({"metadata": {"resourceVersion": version.to_string()}, "spec": spec})).unwrap()
    }

    fn writes(candidate: &mut Candidate, now: Instant) -> bool {
        matches!(candidate.step(now, Timestamp::now()), ElectionAction::Write { lease, .. } if holder(&lease) == Some("me"))
    }

    #[test]
    fn a_lease_is_taken_only_after_it_has_stood_still_for_its_duration() {
        let (mut me, at) = candidate();
        me.observe(Some(&lease("other", 1)), at(0));
        me.observe(Some(&lease("other", 2)), at(10));
        me.observe(Some(&lease("other", 2)), at(20));
        assert_eq!(me.step(at(24), Timestamp::now()), ElectionAction::WaitUntil(at(25)));
        assert!(writes(&mut me, at(25)));
    }

    #[test]
    fn a_lease_that_is_freed_or_is_ones_own_is_taken_at_once_but_a_deleted_one_is_not() {
        for (next, is_taken) in [(Some(lease("", 2)), true), (Some(lease("me", 2)), true), (None, false)] {
            let (mut me, at) = candidate();
            assert!(writes(&mut me, at(0)));
            me.observe(Some(&lease("other", 1)), at(0));
            me.observe(next.as_ref(), at(1));
            assert_eq!(writes(&mut me, at(1)), is_taken, "{next:?}");
        }
    }

    #[test]
    fn a_leader_that_cannot_renew_gives_up_before_anyone_may_take_over() {
        let (mut me, at) = candidate();
        assert!(writes(&mut me, at(0)));
        assert_eq!(me.won(&lease("me", 1), at(0)), at(10));
        assert_eq!([1, 3, 4, 9].map(|second| writes(&mut me, at(second))), [false, true, false, true]);
        assert_eq!(me.step(at(9), Timestamp::now()), ElectionAction::WaitUntil(at(10)));
        assert_eq!(me.step(at(10), Timestamp::now()), ElectionAction::Lost);
    }

    #[test]
    fn a_contact_counts_only_for_the_holder_that_wrote_it() {
        let election = Election::new("ns", "lock", "me").contact("192.0.2.1:443");
        let mut lease = Candidate::new(election, Instant::now()).claim(MicroTime(Timestamp::now()));
        assert_eq!(holders_contact(&lease), Some("192.0.2.1:443"));
        lease.spec.get_or_insert_default().holder_identity = Some("other".into());
        assert_eq!(holders_contact(&lease), None);
    }

    #[test]
    fn a_leader_yields_to_a_newer_holder_but_not_to_old_news() {
        let (mut me, at) = candidate();
        me.won(&lease("me", 5), at(0));
        me.observe(Some(&lease("other", 4)), at(1));
        assert_ne!(me.step(at(1), Timestamp::now()), ElectionAction::Lost);
        me.observe(Some(&lease("other", 6)), at(1));
        assert_eq!(me.step(at(1), Timestamp::now()), ElectionAction::Lost);
    }

    #[test]
    fn a_lease_that_went_back_to_a_lower_version_is_taken_on_that_version() {
        let (mut me, at) = candidate();
        me.observe(Some(&lease("other", 90)), at(0));
        me.observe_live(Some(&lease("other", 7)), at(15));
        me.observe_live(Some(&lease("other", 7)), at(20));
        assert!(!writes(&mut me, at(29)));
        let step = me.step(at(30), Timestamp::now());
        assert!(matches!(step, ElectionAction::Write { lease, .. } if version_of(&*lease) == Some(7)));
    }
}
