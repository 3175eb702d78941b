//! From the facts about a Fleet to what is wrong with it, and what to do.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerSet, GameServerState, keys};

use super::{
    buffer::FixedBuffer,
    facts::{CHECK_INSTALLATION, Facts, Finding, problem},
    machine::{self, RAISE_LIMIT},
    starting::{MUST_BIND, SLOW},
};
use crate::{builds, kinds::suggestion, output::Tone, platform::has_no_sdk, summary};

const LOWER_REQUESTS: &str =
    "Lower the replicas or the game's requests, or add capacity. A limit with no request counts as one";

impl Facts {
    pub(super) fn headline(&self) -> String {
        let (ready, allocated) = (self.count(GameServerState::Ready), self.count(GameServerState::Allocated));
        format!("Fleet {}: {ready} Ready and {allocated} Allocated, of {} wanted", self.name(), self.wanted())
    }

    /// The deepest cause comes first.
    pub(super) fn findings(&self) -> Vec<Finding> {
        if summary::has_option(&self.fleet, keys::DELETE_WHEN_DRAINED) {
            let end = format!("End them: `regatta delete fleet {} --now`", self.name());
            let what = "The Fleet is closed to allocation, and will be deleted when its matches are over";
            return vec![problem(what, [&end, "Or keep the Fleet: `regatta apply` or `regatta run` it again"])];
        }
        let start = self.degradation().or_else(|| self.pull()).or_else(|| self.slow_start());
        let names_memory = start.as_ref().is_some_and(|finding| machine::is_out_of_memory(&finding.what));
        let of_fleet = [self.unobserved_change(), start, self.shortage(), self.queue(), self.failed_allocation()];
        let holds = [self.pause(), self.canary()];
        let of_pods = [self.memory_kills().filter(|_| !names_memory), self.omissions()];
        let single = of_fleet.into_iter().chain(holds).chain(of_pods).flatten();
        single.chain(self.lost_matches()).chain(self.autoscaling()).collect()
    }

    fn unobserved_change(&self) -> Option<Finding> {
        let seen = self.fleet.status.as_ref().and_then(|status| status.observed_generation);
        let finding = problem("Regatta has not acted on the latest change to the Fleet", [CHECK_INSTALLATION]);
        (seen < self.fleet.metadata.generation)
            .then(|| finding.only_if(seen.is_none() && self.age_of(&self.fleet.metadata) >= SLOW))
    }

    fn degradation(&self) -> Option<Finding> {
        let cause = summary::degradation(&self.fleet.status.as_ref()?.conditions)?;
        if cause.reason == "NeverReady" && self.pull().is_some() {
            return None;
        }
        let is_failing = |set: &&GameServerSet| summary::of_build(set, &self.fleet).word == cause.reason;
        let Some(failing) = self.sets.iter().filter(is_failing).max_by_key(|set| summary::revision(set)) else {
            return Some(problem(&cause.message, self.remedies(cause)));
        };
        let first_crash = summary::revision(failing).and_then(|revision| self.first_crash_advice(revision));
        let ways_out = if summary::is_current(failing, &self.fleet) { self.ways_out() } else { Vec::new() };
        let fault = if ["NoRoom", "QuotaExceeded"].contains(&cause.reason.as_str()) { "lacks room" } else { "fails" };
        let what = format!("The build {} {fault}. {}", summary::build(&failing.spec.template), cause.message);
        Some(problem(what, first_crash.into_iter().chain(self.remedies(cause)).chain(ways_out)))
    }

    /// What to do about the current build, besides mending it.
    fn ways_out(&self) -> Vec<String> {
        let name = self.name();
        let undo = builds::undo_revision(&self.fleet)
            .map(|revision| format!("Or go back to revision {revision}: `regatta rollout undo {name}`"));
        let has_fallen_back = self.fleet.status.as_ref().is_some_and(|status| status.fallback.is_some());
        let retry = has_fallen_back
            .then(|| format!("If the cause was outside the build, try it again: `regatta rollout restart {name}`"));
        undo.into_iter().chain(retry).collect()
    }

    fn remedies(&self, cause: &Condition) -> Vec<String> {
        let read_logs = format!("Read the game's output while it starts: `regatta logs fleet/{}`", self.name());
        let is_without_sdk = self.slow_servers().last().is_some_and(|newest| has_no_sdk(newest));
        let with_sdk_hint = |step| [step].into_iter().chain(self.sdk_hint());
        let steps = match cause.reason.as_str() {
            "CrashLoop" | "LosingMatches" if machine::is_out_of_memory(&cause.message) => vec![RAISE_LIMIT],
            "CrashLoop" if cause.message.contains("health") && self.sdk_hint().is_some() => {
                with_sdk_hint("The game must call the SDK's Health").collect()
            }
            "CrashLoop" | "LosingMatches" => vec!["Fix what makes the game end or hang, and roll out a new build"],
            "NeverReady" if is_without_sdk => vec![MUST_BIND, &read_logs],
            "NeverReady" => with_sdk_hint("The game must call the SDK's Ready").chain([&*read_logs]).collect(),
            "CannotStart" => machine::start_remedies(&cause.message, self.platform),
            "QuotaExceeded" => {
                vec!["Raise the namespace's ResourceQuota, or lower the replicas or the game's requests"]
            }
            "NoRoom" if cause.message.contains("Insufficient") => vec![LOWER_REQUESTS],
            "NoRoom" => vec![self.make_room()],
            "Unschedulable" => vec![self.platform.pick(
                "Ask for no more than this machine has, in the game's resources",
                "Compare the template's requests, nodeSelector, affinity and tolerations with the nodes",
            )],
            _ => vec!["Change what the message names. The Fleet retries by itself"],
        };
        steps.into_iter().map(Into::into).collect()
    }

    fn shortage(&self) -> Option<Finding> {
        let in_use = self.servers.iter().filter(|server| server.state().is_in_use() && !server.is_leaving()).count();
        if self.count(GameServerState::Ready) > 0 {
            return None;
        }
        if in_use < self.wanted() {
            let is_explained = self.degradation().is_some() || self.pull().is_some() || !self.slow_servers().is_empty();
            let is_explained = is_explained || self.queue().is_some();
            let advice = format!("Wait for them: `regatta allocate {} --wait`", self.name());
            return (!is_explained)
                .then(|| problem("No server is Ready, but some are starting", [advice]).only_if(false));
        }
        let what = match in_use {
            0 => "The Fleet wants no servers, so none can be allocated".into(),
            _ => format!("No server can be allocated, since all are in use: {in_use}, with {} wanted", self.wanted()),
        };
        let Some(autoscaler) = self.autoscalers.first() else {
            let scale = format!("Keep more: `regatta scale {} --replicas {}`", self.name(), in_use + 2);
            return Some(problem(what, [&scale, "Or let a FleetAutoscaler keep a buffer of Ready servers"]));
        };
        let is_at_bound = autoscaler.status.as_ref().is_some_and(|status| status.scaling_limited);
        // Only the message tells which bound that is. Rooms with free seats may well be at the lower one.
        let bound = summary::of_autoscaler(autoscaler).message;
        let is_at_minimum = ["min", "A percentage"].iter().any(|start| bound.starts_with(start));
        let is_limited = in_use > 0 && is_at_bound && !is_at_minimum;
        let name = autoscaler.name_any();
        let advice = match is_limited {
            true => format!("Raise the maximum of the autoscaler {name:?}"),
            false => format!("The autoscaler {name:?} decides that. With a buffer of 0, allocate with --wait"),
        };
        Some(problem(what, [advice]).only_if(is_limited))
    }

    fn failed_allocation(&self) -> Option<Finding> {
        let has_ready = self.count(GameServerState::Ready) > 0;
        match &self.dry_run {
            Err(error) => Some(problem(format!("Allocation fails: {error}"), [CHECK_INSTALLATION])),
            Ok(false) if has_ready => {
                let advice = self.platform.pick(
                    "Check that their games still run and answer: `regatta describe SERVER`",
                    "Check their nodes and Pods: `regatta get servers -o wide`",
                );
                Some(problem("Servers are Ready, but a request would get none", [advice]))
            }
            Ok(_) => None,
        }
    }

    fn pause(&self) -> Option<Finding> {
        let advice = format!("Go on: `regatta rollout resume {}`", self.name());
        let finding = problem("The rollout is paused, so a new build waits", [advice]).only_if(false);
        summary::has_option(&self.fleet, keys::PAUSED).then_some(finding)
    }

    fn autoscaling(&self) -> Vec<Finding> {
        let conflict = (self.autoscalers.len() > 1).then(|| {
            let names: Vec<_> = self.autoscalers.iter().map(ResourceExt::name_any).collect();
            let what = format!("The autoscalers {names:?} all claim this Fleet");
            problem(what, ["Keep one. A Chain policy can combine them"])
        });
        // Reserved servers take up the buffer too, and no record tells of them.
        let demand = self.demand.as_ref().filter(|_| self.count(GameServerState::Reserved) == 0);
        let size = demand.and_then(|demand| FixedBuffer::of(&self.autoscalers)?.finding(demand));
        conflict.into_iter().chain(self.autoscalers.iter().filter_map(failed_autoscaler)).chain(size).collect()
    }

    fn wanted(&self) -> usize {
        self.fleet.spec.replicas.unwrap_or(0).unsigned_abs() as usize
    }
}

fn failed_autoscaler(autoscaler: &FleetAutoscaler) -> Option<Finding> {
    let status = Some(summary::of_autoscaler(autoscaler)).filter(|status| status.tone == Tone::Bad)?;
    let what = format!("The autoscaler {:?} cannot scale. {}", autoscaler.name_any(), status.message);
    Some(problem(what, ["Fix its policy, or the service that it calls. The Fleet keeps its size meanwhile"]))
}

/// Autoscalers whose Fleet is missing, and failed servers that nothing replaces.
pub(super) fn outside_fleets(
    fleets: &[Fleet],
    autoscalers: &[FleetAutoscaler],
    servers: &[GameServer],
) -> Vec<Finding> {
    let names: Vec<_> = fleets.iter().map(ResourceExt::name_any).collect();
    let idle = autoscalers.iter().filter(|autoscaler| !names.contains(&autoscaler.spec.fleet_name)).map(|autoscaler| {
        let fleet = &autoscaler.spec.fleet_name;
        let name = autoscaler.name_any();
        let what = format!("The autoscaler {name:?} names the Fleet {fleet:?}, which does not exist");
        problem(what, [format!("Correct its fleetName: {}", suggestion(fleet, &names))])
    });
    let failed = servers.iter().filter_map(|server| {
        let status = Some(summary::of_server(server)).filter(|status| status.tone == Tone::Bad)?;
        let name = server.name_any();
        let advice = format!("Read `regatta logs {name}`, and then `regatta delete server {name}`");
        Some(problem(format!("The server {name:?} is {}. {}", status.word, status.message), [advice]))
    });
    idle.chain(failed).collect()
}
