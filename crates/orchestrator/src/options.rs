//! Regatta's own options. They are annotations, so that one manifest stays valid for Agones too.
//!
//! Admission refuses a bad value. One that got past it reads as unset.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use jiff::SignedDuration;
use kube::ResourceExt;
use regatta_api::{
    FieldError, Fleet, FleetAutoscaler, GameServerAllocation,
    autoscaler::{Policy, PolicyType},
    keys,
};

use crate::{Goal, recreate};

pub(crate) const PREFIX: &str = "regatta.dev/";

/// The options of a room, which are on its server or template.
pub(crate) const SEAT_KEYS: [&str; 3] = [keys::SEATS, keys::SEAT_HOLD_SECONDS, keys::SEAT_GRACE_SECONDS];

const DEFAULT_CONSOLIDATE_AFTER: Duration = Duration::from_secs(10 * 60);

type Annotations = BTreeMap<String, String>;

#[derive(Debug, PartialEq)]
pub(crate) struct FleetOptions {
    pub(crate) is_paused: bool,
    pub(crate) undo: Option<Undo>,
    /// In percent.
    pub(crate) canary: Option<u8>,
    pub(crate) falls_back: bool,
    pub(crate) closes_old_rooms: bool,
    /// `None` is never.
    pub(crate) consolidate_after: Option<Duration>,
    pub(crate) max_allocated_time: Option<Duration>,
    /// A counter's name, and how long it may stay at zero.
    pub(crate) max_idle_time: Option<(String, Duration)>,
    pub(crate) close_empty_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Undo {
    Previous,
    To(i64),
}

impl FleetOptions {
    pub(crate) const KEYS: &[&str] = &[
        keys::PAUSED,
        keys::UNDO,
        keys::CANARY,
        keys::FALLBACK,
        keys::CLOSE_OLD_ROOMS,
        keys::CONSOLIDATE_AFTER,
        keys::MAX_ALLOCATED_TIME,
        keys::MAX_IDLE_TIME,
        keys::IDLE_COUNTER,
        keys::CLOSE_EMPTY_AFTER,
        keys::DELETE_WHEN_DRAINED,
    ];

    pub(crate) fn of(fleet: &Fleet) -> Self {
        Self::read(fleet).0
    }

    pub(crate) fn read(fleet: &Fleet) -> (Self, Vec<FieldError>) {
        let mut reader = Reader::new(fleet.annotations());
        let is_paused = reader.switch(keys::PAUSED).unwrap_or(false);
        let falls_back = reader.switch(keys::FALLBACK).unwrap_or(true);
        let closes_old_rooms = reader.switch(keys::CLOSE_OLD_ROOMS).unwrap_or(false);
        reader.switch(keys::DELETE_WHEN_DRAINED);
        let canary = reader.get(keys::CANARY, "must be a percentage from 1 to 99", |text| {
            text.strip_suffix('%').unwrap_or(text).parse().ok().filter(|share| (1..=99).contains(share))
        });
        if canary.is_some() && recreate::applies_to(fleet) {
            let rule = "needs two builds side by side, which Recreate, or one replica with a lasting folder, rules out";
            reader.get(keys::CANARY, rule, |_| None::<()>);
        }
        let undo = reader.get(keys::UNDO, "must be `previous` or a revision's number", |text| match text {
            "previous" => Some(Undo::Previous),
            number => number.parse().ok().filter(|number| *number > 0).map(Undo::To),
        });
        let rule = "must be a duration of at least 1s, such as 10m, or `never`";
        let consolidate_after = reader.get(keys::CONSOLIDATE_AFTER, rule, |text| match text {
            // The second is Karpenter's spelling.
            "never" | "Never" => Some(None),
            duration => parse_duration(duration).filter(|delay| delay.as_secs() >= 1).map(Some),
        });
        let consolidate_after = consolidate_after.unwrap_or(Some(DEFAULT_CONSOLIDATE_AFTER));
        let max_allocated_time = reader.limit(keys::MAX_ALLOCATED_TIME);
        let max_idle_time = reader.limit(keys::MAX_IDLE_TIME);
        let counter = reader.get(keys::IDLE_COUNTER, "must name a counter of the template", |name| {
            fleet.spec.template.spec.counters.contains_key(name).then(|| name.to_owned())
        });
        reader.require_both(keys::MAX_IDLE_TIME, keys::IDLE_COUNTER);
        let max_idle_time = counter.zip(max_idle_time);
        let close_empty_after = reader.limit(keys::CLOSE_EMPTY_AFTER);
        // A warning would leave a game that checks tickets with none to check.
        for key in SEAT_KEYS {
            reader.get(key, "is part of the build, and goes in spec.template.metadata.annotations", |_| None::<()>);
        }
        let options = Self {
            is_paused,
            undo,
            canary,
            falls_back,
            closes_old_rooms,
            consolidate_after,
            max_allocated_time,
            max_idle_time,
            close_empty_after,
        };
        (options, reader.errors)
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct AutoscalerOptions {
    pub(crate) scale_down_delay: Duration,
    pub(crate) goal: Option<Goal>,
    pub(crate) party_size: Option<NonZeroU32>,
}

impl AutoscalerOptions {
    pub(crate) const KEYS: &[&str] = &[keys::SCALE_DOWN_DELAY, keys::GOAL, keys::PARTY_SIZE];

    pub(crate) fn read(autoscaler: &FleetAutoscaler) -> (Self, Vec<FieldError>) {
        let mut reader = Reader::new(autoscaler.annotations());
        let delay = reader.get(keys::SCALE_DOWN_DELAY, "must be a duration, such as 90s or 5m", parse_duration);
        let goal = reader.get(keys::GOAL, Goal::RULE, |text| text.parse().ok());
        if goal.is_some() && [PolicyType::Webhook, PolicyType::Wasm].contains(&autoscaler.spec.policy.kind) {
            reader.get(keys::GOAL, "needs a Buffer, Counter or List policy, alone or in a Schedule or Chain", |_| {
                None::<()>
            });
        }
        let party_size = reader.get(keys::PARTY_SIZE, "must be a whole number of at least 1", |text| text.parse().ok());
        if party_size.is_some() && !counts_seats(&autoscaler.spec.policy) {
            let rule = "needs a Counter or List policy, alone or in a Schedule or Chain";
            reader.get(keys::PARTY_SIZE, rule, |_| None::<()>);
        }
        (Self { scale_down_delay: delay.unwrap_or_default(), goal, party_size }, reader.errors)
    }
}

fn counts_seats(policy: &Policy) -> bool {
    let chain = policy.chain.iter().flatten().filter(|_| policy.kind == PolicyType::Chain);
    let mut entries = chain.map(|entry| (entry.kind, &entry.schedule)).chain([(policy.kind, &policy.schedule)]);
    entries.any(|(kind, schedule)| {
        let scheduled = schedule.as_ref().filter(|_| kind == PolicyType::Schedule);
        matches!(scheduled.map_or(kind, |schedule| schedule.policy.kind), PolicyType::Counter | PolicyType::List)
    })
}

/// The longest that a request may wait for a server.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(50);

#[derive(Debug, Default, PartialEq)]
pub(crate) struct AllocationOptions {
    pub(crate) request_id: Option<String>,
    pub(crate) wait: Duration,
}

impl AllocationOptions {
    pub(crate) const KEYS: &[&str] = &[keys::REQUEST_ID, keys::WAIT];
    /// The annotations on a server that a request neither sets nor sees.
    pub(crate) const RESERVED: &[&str] = &[
        keys::RECEIPTS,
        keys::LAST_ALLOCATOR_WRITES,
        keys::SEATS,
        keys::SEAT_HOLD_SECONDS,
        keys::SEAT_GRACE_SECONDS,
        keys::SEAT_HOLDERS,
        keys::EXPIRED_SEATS,
        keys::TICKETS,
    ];

    pub(crate) fn read(allocation: &GameServerAllocation) -> (Self, Vec<FieldError>) {
        let mut reader = Reader { part: "spec.metadata", ..Reader::new(&allocation.spec.metadata.annotations) };
        let request_id = reader.get(keys::REQUEST_ID, "must have 1 to 256 bytes", |id| {
            (1..=256).contains(&id.len()).then(|| id.to_owned())
        });
        let rule = "must be a duration of at most 50s, since the API server ends a request after 60s";
        let wait = reader.get(keys::WAIT, rule, |text| parse_duration(text).filter(|wait| *wait <= MAX_WAIT));
        for key in Self::RESERVED {
            reader.get(key, "is not for a request to set", |_| None::<()>);
        }
        (Self { request_id, wait: wait.unwrap_or_default() }, reader.errors)
    }

    /// A warning for each option that is misspelt or misplaced, and so protects nothing.
    pub(crate) fn ineffective_annotations(allocation: &GameServerAllocation) -> impl Iterator<Item = String> {
        let is_own = |key: &&String| key.starts_with(PREFIX);
        let for_server = allocation.spec.metadata.annotations.keys().filter(is_own);
        let unknown = for_server.filter(|key| !Self::KEYS.contains(&key.as_str()));
        let known = Self::KEYS.join(", ");
        let unknown = unknown.map(move |key| format!("unknown annotation {key:?}; a request can have {known}"));
        let misplaced = allocation.annotations().keys().filter(is_own);
        let warn = |key| format!("the annotation {key:?} does nothing here; it goes in spec.metadata");
        unknown.chain(misplaced.map(warn))
    }
}

/// Whether the object is to be deleted once its matches are over.
pub(crate) fn is_draining(object: &impl ResourceExt) -> bool {
    object.annotations().get(keys::DELETE_WHEN_DRAINED).is_some_and(|value| value == "true")
}

pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    text.parse::<SignedDuration>().ok()?.try_into().ok()
}

struct Reader<'a> {
    /// Where the annotations are.
    part: &'static str,
    annotations: &'a Annotations,
    errors: Vec<FieldError>,
}

impl<'a> Reader<'a> {
    fn new(annotations: &'a Annotations) -> Self {
        Self { part: "metadata", annotations, errors: Vec::new() }
    }

    fn get<T>(&mut self, key: &str, rule: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let text = self.annotations.get(key)?;
        let value = parse(text);
        if value.is_none() {
            self.errors.push(FieldError::invalid(self.field(key), text, rule));
        }
        value
    }

    fn switch(&mut self, key: &str) -> Option<bool> {
        self.get(key, "must be true or false", |text| text.parse().ok())
    }

    /// Somebody who writes 0 means "no limit", not "end every match".
    fn limit(&mut self, key: &str) -> Option<Duration> {
        let rule = "must be a duration of at least 1s, such as 10m or 4h; for no limit, leave it out";
        self.get(key, rule, |text| parse_duration(text).filter(|limit| limit.as_secs() >= 1))
    }

    fn require_both(&mut self, one: &str, other: &str) {
        for (set, unset) in [(one, other), (other, one)] {
            if self.annotations.contains_key(set) && !self.annotations.contains_key(unset) {
                self.errors.push(FieldError::required(self.field(unset), format!("{set} needs it")));
            }
        }
    }

    fn field(&self, key: &str) -> String {
        format!("{}.annotations[{key}]", self.part)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{fleet, merged};

    #[test]
    fn a_canary_needs_a_share_and_a_fleet_that_can_run_two_builds() {
        let read = |share, strategy| {
            let changes =
                json!({"metadata": {"annotations": {keys::CANARY: share}}, "spec": {"strategy": {"type": strategy}}});
            let (options, errors) = FleetOptions::read(&merged(json!(fleet("game:1", 2)), changes));
            options.canary.filter(|_| errors.is_empty()).ok_or(errors.len())
        };
        assert_eq!(
            ["10", "10%", "0", "100", "0.1"].map(|share| read(share, "RollingUpdate")),
            [Ok(10), Ok(10), Err(1), Err(1), Err(1)]
        );
        assert_eq!(read("10", "Recreate"), Err(1));
    }

    #[test]
    fn a_party_size_is_a_positive_number_and_needs_a_policy_that_counts_seats() {
        let read = |size, policy| {
            let spec = json!({"fleetName": "fleet", "policy": policy});
            let autoscaler =
                merged(json!({"metadata": {"annotations": {keys::PARTY_SIZE: size}}}), json!({"spec": spec}));
            let (options, errors) = AutoscalerOptions::read(&autoscaler);
            options.party_size.filter(|_| errors.is_empty()).map(NonZeroU32::get).ok_or(errors.len())
        };
        assert_eq!(
            ["4", "0", "-4", "2.5", "four"].map(|size| read(size, json!({"type": "List"}))),
            [Ok(4), Err(1), Err(1), Err(1), Err(1)]
        );
        let chained = |kind| json!({"type": "Chain", "chain": [{"type": "Schedule", "schedule": {"policy": {"type": kind}}}, {"type": "Buffer"}]});
        assert_eq!(
            [json!({"type": "Buffer"}), chained("Buffer"), chained("Counter")].map(|policy| read("4", policy)),
            [Err(1), Err(1), Ok(4)]
        );
    }

    proptest! {
        #[test]
        fn a_duration_is_the_sum_of_its_parts(hours in 0..100_000u64, minutes in 0..999u64, millis in 0..9999u64) {
            let expected = Duration::from_millis((hours * 60 + minutes) * 60_000 + millis);
            prop_assert_eq!(parse_duration(&format!("{hours}h{minutes}m{millis}ms")), Some(expected));
        }

        #[test]
        fn an_option_is_either_in_force_or_refused(text in r"[-+P]?T?([0-9.]{1,20}(h|m|s|ms|d|S|é| )?){0,2}|true|previous") {
            let mut fleet = Fleet::default();
            fleet.annotations_mut().extend([keys::MAX_ALLOCATED_TIME, keys::UNDO].map(|key| (key.into(), text.clone())));
            let (options, errors) = FleetOptions::read(&fleet);
            prop_assert_eq!(errors.len(), usize::from(options.max_allocated_time.is_none()) + usize::from(options.undo.is_none()));
            prop_assert!(options.max_allocated_time.is_none_or(|limit| limit.as_secs() > 0 && !text.starts_with('-')));

            let mut allocation = GameServerAllocation::default();
            allocation.spec.metadata.annotations.insert(keys::WAIT.into(), text);
            let (options, errors) = AllocationOptions::read(&allocation);
            let longest = Duration::from_secs(if errors.is_empty() { 50 } else { 0 });
            prop_assert!(options.wait <= longest);
        }
    }
}
