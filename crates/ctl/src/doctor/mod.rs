//! `regatta doctor`: gathers the facts, and prints what `findings` makes of them.

mod buffer;
mod facts;
mod findings;
mod machine;
mod matches;
mod starting;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, time::Duration};

use anyhow::ensure;
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Node};
use kube::ResourceExt;
use regatta_api::{
    Fleet, FleetAutoscaler, GameServer, GameServerRecord, GameServerState, keys, record::GameServerRecordSpec,
};
use regatta_manifest::Printable;
use tokio::time::sleep;

use self::{
    buffer::FixedBuffer,
    facts::{Facts, Finding, Severity},
};
use crate::{
    NegativeAnswer, Target, allocate,
    demand::History,
    kinds::{self, AUTOSCALER, EVENT, FLEET, POD, RECORD, SERVER, SET},
    output::{Tone, counted, emit, note, say},
    platform::Platform,
    pods,
    session::{ApiError, Session, decode, none_on},
    storage::Storage,
};

const SECOND_TRY_AFTER: Duration = Duration::from_millis(500);

#[derive(Args)]
pub struct Options {
    /// The Fleet: NAME, or fleet/NAME [default: everything in the namespace]
    #[arg(value_name = "FLEET", num_args = 0..=2)]
    words: Vec<String>,

    #[command(flatten)]
    target: Target,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let name = (!self.words.is_empty()).then(|| kinds::fleet_name(&self.words)).transpose()?;
        let session = self.target.connect()?;
        note(format_args!("Examining {}, namespace {:?}.", session.title, session.namespace));
        let fleets = match name {
            None => session.all(&FLEET, &[]).await?,
            Some(name) => vec![session.fleet(name).await?],
        };
        let autoscalers: Vec<FleetAutoscaler> = session.all(&AUTOSCALER, &[]).await?;
        let endings =
            none_on(403, session.all(&EVENT, &[("fieldSelector", "reason=Unhealthy")]).await)?.unwrap_or_default();
        let platform = Platform::of(&session).await?;
        let of_machine = if platform == Platform::Machine { examine_machine(&session).await? } else { Vec::new() };
        let mut problems = 0;
        if !of_machine.is_empty() {
            problems += print("This machine", &of_machine, platform);
        }
        // What is wrong with the machine is wrong with each of its Fleets.
        let all_clear = if problems == 0 { "Nothing is wrong." } else { "Nothing else is wrong." };
        for fleet in &fleets {
            let facts = gather(&session, platform, fleet, &autoscalers, &endings).await?;
            let findings = facts.findings();
            problems += print(&facts.headline(), &findings, platform);
            if findings.is_empty() {
                emit(format!("  {}\n", Tone::Good.paint(all_clear)));
            }
        }
        if self.words.is_empty() {
            let in_no_fleet = format!("!{}", keys::GAME_SERVER_SET);
            let servers: Vec<GameServer> = session.all(&SERVER, &[("labelSelector", &in_no_fleet)]).await?;
            let of_servers = format!("{},{in_no_fleet}", keys::GAME_SERVER);
            let pods = none_on(403, session.all(&POD, &[("labelSelector", &of_servers)]).await)?.unwrap_or_default();
            let mut ungrouped = findings::outside_fleets(&fleets, &autoscalers, &servers);
            ungrouped.extend(pods.iter().filter_map(|pod| machine::of_lone_pod(pod, platform)));
            if !ungrouped.is_empty() {
                problems += print("Outside the Fleets", &ungrouped, platform);
            } else if fleets.is_empty() {
                say("There is no Fleet here. `regatta run` or `regatta apply` makes one.");
            }
        }
        ensure!(problems == 0, NegativeAnswer(format!("found {}", counted(problems, "problem"))));
        Ok(())
    }
}

async fn examine_machine(session: &Session) -> anyhow::Result<Vec<Finding>> {
    let storage = Storage::read(session).await?;
    let node: Option<Node> =
        none_on(403, session.find("/api/v1/nodes/local").await)?.flatten().map(decode).transpose()?;
    let of_storage = storage.as_ref().and_then(machine::failing_storage);
    Ok(of_storage.into_iter().chain(node.as_ref().and_then(machine::missing_isolation)).collect())
}

async fn gather(
    session: &Session,
    platform: Platform,
    fleet: &Fleet,
    autoscalers: &[FleetAutoscaler],
    endings: &[Event],
) -> anyhow::Result<Facts> {
    let name = fleet.name_any();
    let sets = session.of_fleet(&SET, &name).await?;
    let mut facts = Facts {
        platform,
        fleet: fleet.clone(),
        pods: pods::sample(session, fleet, &sets).await?,
        sets,
        endings: endings.to_vec(),
        crashes: crashes(session, fleet).await?,
        servers: session.of_fleet(&SERVER, &name).await?,
        autoscalers: autoscalers.iter().filter(|autoscaler| autoscaler.spec.fleet_name == name).cloned().collect(),
        demand: None,
        warning: None,
        dry_run: Ok(true),
        now: Timestamp::now(),
    };
    if FixedBuffer::of(&facts.autoscalers).is_some() {
        // It only leads to a suggestion. The user may lack the right, and an older installation the kind.
        facts.demand = History::read(session, fleet).await.ok();
    }
    if let Some(server) = facts.slow_servers().first() {
        let events = session.events(&server.name_any()).await.unwrap_or_default();
        let mut warnings = events.into_iter().filter(|event| event.type_.as_deref() == Some("Warning"));
        facts.warning =
            warnings.rfind(|event| event.reason.as_deref() != Some("FieldsIgnored")).and_then(|event| event.message);
    }
    facts.dry_run = dry_run(session, &name).await;
    if facts.dry_run == Ok(false) && facts.count(GameServerState::Ready) > 0 {
        // In a surge, servers are taken as soon as they are Ready. Only one that stays so through a second try counts.
        sleep(SECOND_TRY_AFTER).await;
        facts.dry_run = dry_run(session, &name).await;
        let later: Vec<GameServer> = session.of_fleet(&SERVER, &name).await?;
        let versions = HashSet::<_>::from_iter(later.iter().map(|it| (it.uid(), it.resource_version())));
        let has_stayed = |it: &GameServer| versions.contains(&(it.uid(), it.resource_version()));
        if !facts.servers.iter().any(|server| server.state() == GameServerState::Ready && has_stayed(server)) {
            facts.dry_run = facts.dry_run.map(|_| true);
        }
    }
    Ok(facts)
}

async fn dry_run(session: &Session, fleet: &str) -> Result<bool, String> {
    let request = allocate::AllocateRequest { is_dry_run: true, ..Default::default() };
    let trial = async {
        if !allocate::honors_dry_run(session).await? {
            note(format_args!("No allocation from Fleet {fleet:?} is tried, since {}.", allocate::NO_DRY_RUN));
            return anyhow::Ok(true);
        }
        Ok(allocate::allocated_server(&request.send(session, fleet).await?, fleet).is_ok())
    };
    match trial.await {
        Ok(is_fine) => Ok(is_fine),
        // The user may only read. That says nothing about the Fleet.
        Err(error) if ApiError::code(&error) == Some(403) => Ok(true),
        Err(error) => Err(format!("{error:#}")),
    }
}

/// Oldest first. There are none for a user who may not read records.
async fn crashes(session: &Session, fleet: &Fleet) -> anyhow::Result<Vec<GameServerRecordSpec>> {
    let records: Option<Vec<GameServerRecord>> = none_on(403, session.of_fleet(&RECORD, &fleet.name_any()).await)?;
    let mut crashes: Vec<_> = records.into_iter().flatten().map(|record| record.spec).collect();
    // A record outlives its Fleet, so it may be that of a deleted namesake.
    crashes
        .retain(|record| record.reason.is_fault_of_build() && record.created_at >= fleet.metadata.creation_timestamp);
    crashes.sort_by(|one, other| one.ended_at.cmp(&other.ended_at));
    Ok(crashes)
}

/// Returns the number of problems.
fn print(headline: &str, findings: &[Finding], platform: Platform) -> i64 {
    say(headline);
    for Finding { severity, what, advice } in findings {
        let label = match severity {
            Severity::Problem => Tone::Bad.paint("Problem:"),
            Severity::Note => Tone::Busy.paint("Note:"),
        };
        emit(format!("  {label} {}\n", Printable(platform.reword(what))));
        advice.iter().for_each(|step| say(format_args!("    - {step}")));
    }
    findings.iter().filter(|finding| finding.severity == Severity::Problem).count() as i64
}
