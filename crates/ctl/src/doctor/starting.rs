//! Findings about servers that are not Ready yet, and about the requests that wait for them.

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use regatta_api::{
    FleetAutoscaler, GameServer, GameServerSet, GameServerState, GameServerTemplate, autoscaler::PolicyType, keys,
};

use super::facts::{CHECK_INSTALLATION, Facts, Finding, problem};
use crate::{output::counted, platform::has_no_sdk, summary, table::age};

/// A server that is younger than this may simply be starting.
pub(super) const SLOW: SignedDuration = SignedDuration::from_secs(10);
/// A game may well load for this long, or for a few times as long as the build's quickest did.
const LONG_LOAD: SignedDuration = SignedDuration::from_mins(1);
const LOAD_TIME_FACTOR: i32 = 3;

const WITHOUT_SDK: &str = "A game with no SDK needs `regatta run --no-sdk`, or the annotation \
    regatta.dev/ready-when-bound: \"true\" in the Fleet's spec.template.metadata";
pub(super) const MUST_BIND: &str = "The game must listen on the port in the variable PORT, with the Fleet's protocol";

impl Facts {
    /// Oldest first.
    pub(super) fn slow_servers(&self) -> Vec<&GameServer> {
        // Once a build has turned Ready, it is known that its games do so after their load.
        let load_limit =
            if self.sets.iter().any(|set| self.is_current_and_proven(set)) { self.load_limit() } else { SLOW };
        let is_slow = |server: &&GameServer| {
            let limit = if server.state() == GameServerState::Scheduled { load_limit } else { SLOW };
            self.age_of(&server.metadata) >= limit
        };
        let mut slow: Vec<_> = self.starting().filter(is_slow).collect();
        slow.sort_by_key(|server| &server.metadata.creation_timestamp);
        slow
    }

    pub(super) fn slow_start(&self) -> Option<Finding> {
        let slow = self.slow_servers();
        let server = slow.first()?;
        let count = counted(slow.len() as i64, "server");
        let name = server.name_any();
        let read_logs = format!("Read its output: `regatta logs {name}`");
        let advice = match server.state() {
            GameServerState::PortAllocation | GameServerState::Starting => vec![self.make_room()],
            GameServerState::Scheduled if has_no_sdk(server) => vec![MUST_BIND, &read_logs],
            GameServerState::Scheduled => self.sdk_hint().into_iter().chain([&*read_logs]).collect(),
            _ => vec![CHECK_INSTALLATION],
        };
        let (age, awaited) = (age(&server.metadata, self.now), self.platform.awaited_by(server)?);
        let warning = self.warning.as_ref().map(|warning| format!(". {warning}")).unwrap_or_default();
        let what = format!("{count} not Ready yet. {name} has waited {age} for {awaited}{warning}");
        // Two builds may need the same port or memory. If that wait lasts, the Fleet turns Degraded.
        if server.state() == GameServerState::Starting && self.is_changing_builds() {
            let advice = format!("One build makes room for the other: `regatta rollout status {}`", self.name());
            return Some(problem(what, [advice]).only_if(false));
        }
        let may_be_loading =
            server.state() == GameServerState::Scheduled && self.age_of(&server.metadata) < self.load_limit();
        Some(problem(what, advice).only_if(self.count(GameServerState::Ready) == 0 && !may_be_loading))
    }

    /// A note, since whatever keeps the requests from being served is a finding of its own.
    pub(super) fn queue(&self) -> Option<Finding> {
        let waiting = self.fleet.status.as_ref().map(|status| status.waiting_requests).filter(|count| *count > 0)?;
        let mut what = format!("The queue for a server holds {}", counted(waiting, "request"));
        if let starting @ 1.. = self.starting().count() {
            what += &format!(", with {} on the way", counted(starting as i64, "server"));
        }
        what.extend(self.load_time().map(|time| format!(". A game takes about {:.0} s to load", time.as_secs_f64())));
        let (buffer, advice) = match self.autoscalers.first() {
            Some(autoscaler) => buffer_of(autoscaler),
            None => {
                ("No autoscaler keeps a buffer".into(), "Let a FleetAutoscaler keep a buffer of Ready servers".into())
            }
        };
        Some(problem(format!("{what}. {buffer}"), [advice]).only_if(false))
    }

    /// The way out for a game with no SDK, unless this one is known to have one, or to need none.
    pub(super) fn sdk_hint(&self) -> Option<&'static str> {
        let is_without_sdk = |template: &GameServerTemplate| {
            let annotations = template.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
            annotations.and_then(|it| it.get(keys::READY_WHEN_BOUND)).is_some_and(|value| value == "true")
        };
        let has_called_ready = self.sets.iter().any(|set| is_proven(set) && !is_without_sdk(&set.spec.template));
        (!has_called_ready && !is_without_sdk(&self.fleet.spec.template)).then_some(WITHOUT_SDK)
    }

    fn starting(&self) -> impl Iterator<Item = &GameServer> {
        self.servers.iter().filter(|server| server.state().is_before_ready() && !server.is_leaving())
    }

    fn is_current_and_proven(&self, set: &GameServerSet) -> bool {
        summary::is_current(set, &self.fleet) && is_proven(set)
    }

    /// The least of the current build's, since a server that has played turns Ready again long after its start.
    fn load_time(&self) -> Option<SignedDuration> {
        let set = self.sets.iter().find(|set| summary::is_current(set, &self.fleet))?.name_any();
        let load_time = |server: &GameServer| {
            let ready_at: Timestamp = server.annotations().get(keys::READY_AT)?.parse().ok()?;
            Some(ready_at.duration_since(server.creation_timestamp()?.0).max(SignedDuration::ZERO))
        };
        let is_of_set = |server: &&GameServer| server.labels().get(keys::GAME_SERVER_SET) == Some(&set);
        self.servers.iter().filter(is_of_set).filter_map(load_time).min()
    }

    fn load_limit(&self) -> SignedDuration {
        LONG_LOAD.max(self.load_time().unwrap_or_default().saturating_mul(LOAD_TIME_FACTOR))
    }

    fn is_changing_builds(&self) -> bool {
        let stage = self.fleet.status.as_ref().and_then(|status| summary::condition(&status.conditions, "Progressing"));
        let stages = ["AwaitingFirstReady", "AwaitingTrust", "RollingOut"];
        self.sets.len() > 1 && stage.is_some_and(|stage| stages.contains(&stage.reason.as_str()))
    }
}

fn is_proven(set: &GameServerSet) -> bool {
    set.status.as_ref().is_some_and(|status| summary::holds(&status.conditions, "Proven"))
}

/// What an autoscaler keeps warm, and how to make that more.
fn buffer_of(autoscaler: &FleetAutoscaler) -> (String, String) {
    let (name, policy) = (autoscaler.name_any(), &autoscaler.spec.policy);
    let size = match policy.kind {
        PolicyType::Buffer => policy.settings.buffer.as_ref().map(|it| it.buffer_size.clone().unwrap_or_default()),
        PolicyType::Counter => policy.settings.counter.as_ref().map(|it| it.buffer_size.clone()),
        PolicyType::List => policy.settings.list.as_ref().map(|it| it.buffer_size.clone()),
        _ => None,
    };
    let (buffer, advice) = match (autoscaler.annotations().get(keys::GOAL), size) {
        (Some(goal), _) => (format!("sizes its buffer for a goal of {goal}"), "Raise its bufferSize ahead of a surge"),
        (None, Some(size)) => (
            format!("keeps a buffer of {}", summary::amount(&size)),
            "For shorter waits, raise its bufferSize, or give it a goal",
        ),
        (None, None) => {
            (format!("sets the buffer by its {:?} policy", policy.kind), "For shorter waits, have that keep more")
        }
    };
    let limit = summary::of_autoscaler(autoscaler);
    let advice = if limit.word == "AtBound" { format!("{advice}. {}", limit.message) } else { advice.into() };
    (format!("The autoscaler {name:?} {buffer}"), advice)
}
