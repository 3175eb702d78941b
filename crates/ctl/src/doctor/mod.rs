//! `regatta doctor`: gathers the facts, and prints what `findings` makes of them.

mod buffer;
mod facts;
mod findings;
mod machine;
mod matches;
#[cfg(test)]
mod tests;

use anyhow::ensure;
use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Node};
use kube::ResourceExt;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerRecord, keys, record::GameServerRecordSpec};
use regatta_manifest::Printable;

use self::{
    buffer::FixedBuffer,
    facts::{Facts, Finding, Severity},
};
use crate::{
    NegativeAnswer, Target, allocate,
    demand::History,
    kinds::{self, AUTOSCALER, EVENT, FLEET, POD, RECORD, SERVER, SET},
    output::{Tone, counted, emit, note, say},
    pods,
    session::{ApiError, Session, decode, none_on},
};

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
        let session = self.target.connect()?;
        note(format_args!("Examining {}, namespace {:?}.", session.title, session.namespace));
        let fleets = match self.words.is_empty() {
            true => session.all(&FLEET, &[]).await?,
            false => vec![session.fleet(kinds::fleet_name(&self.words)?).await?],
        };
        let autoscalers: Vec<FleetAutoscaler> = session.all(&AUTOSCALER, &[]).await?;
        let endings =
            none_on(403, session.all(&EVENT, &[("fieldSelector", "reason=Unhealthy")]).await)?.unwrap_or_default();
        let mut problems = 0;
        if let Some(finding) = local_node(&session).await?.as_ref().and_then(machine::missing_isolation) {
            problems += print("This machine", &[finding]);
        }
        for fleet in &fleets {
            let facts = gather(&session, fleet, &autoscalers, &endings).await?;
            problems += print(&facts.headline(), &facts.findings());
        }
        if self.words.is_empty() {
            let in_no_fleet = format!("!{}", keys::GAME_SERVER_SET);
            let servers: Vec<GameServer> = session.all(&SERVER, &[("labelSelector", &in_no_fleet)]).await?;
            let of_servers = format!("{},{in_no_fleet}", keys::GAME_SERVER);
            let pods = none_on(403, session.all(&POD, &[("labelSelector", &of_servers)]).await)?.unwrap_or_default();
            let mut ungrouped = findings::outside_fleets(&fleets, &autoscalers, &servers);
            ungrouped.extend(pods.iter().filter_map(machine::of_lone_pod));
            if !ungrouped.is_empty() {
                problems += print("Outside the Fleets", &ungrouped);
            } else if fleets.is_empty() {
                say("There is no Fleet here. `regatta run` or `regatta apply` makes one.");
            }
        }
        ensure!(problems == 0, NegativeAnswer(format!("found {}", counted(problems, "problem"))));
        Ok(())
    }
}

/// The Node of `regatta up`. A cluster has none of that name, or does not show it.
async fn local_node(session: &Session) -> anyhow::Result<Option<Node>> {
    none_on(403, session.find("/api/v1/nodes/local").await)?.flatten().map(decode).transpose()
}

async fn gather(
    session: &Session,
    fleet: &Fleet,
    autoscalers: &[FleetAutoscaler],
    endings: &[Event],
) -> anyhow::Result<Facts> {
    let name = fleet.name_any();
    let sets = session.of_fleet(&SET, &name).await?;
    let mut facts = Facts {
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
    let dry_run = allocate::AllocateRequest { is_dry_run: true, ..Default::default() }.send(session, &name).await;
    facts.dry_run = match dry_run {
        Ok(reply) => Ok(allocate::allocated_server(&reply, &name).is_ok()),
        // The user may only read. That says nothing about the Fleet.
        Err(error) if ApiError::code(&error) == Some(403) => Ok(true),
        Err(error) => Err(format!("{error:#}")),
    };
    Ok(facts)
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
fn print(headline: &str, findings: &[Finding]) -> i64 {
    say(headline);
    if findings.is_empty() {
        emit(format!("  {}\n", Tone::Good.paint("Nothing is wrong.")));
    }
    for Finding { severity, what, advice } in findings {
        let label = match severity {
            Severity::Problem => Tone::Bad.paint("Problem:"),
            Severity::Note => Tone::Busy.paint("Note:"),
        };
        emit(format!("  {label} {}\n", Printable(what)));
        advice.iter().for_each(|step| say(format_args!("    - {step}")));
    }
    findings.iter().filter(|finding| finding.severity == Severity::Problem).count() as i64
}
