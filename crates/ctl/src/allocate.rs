//! `regatta allocate`.

use std::time::Duration;

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};
use regatta_api::{
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    NegativeAnswer, Target, duration, formats,
    kinds::{ALLOCATION, FleetName},
    output::{emit, note, say},
    session::{Session, none_on, with_query},
    summary,
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    fleet: FleetName,

    /// If no server is Ready, wait for one: 30s, or as long as given, up to 50s
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "30s")]
    wait: Option<Duration>,

    /// Requests with the same id get the same server, so a retry is safe
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,

    /// Print the whole reply
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Json,
    Yaml,
}

#[derive(Default)]
pub(crate) struct AllocateRequest<'a> {
    pub(crate) wait: Option<Duration>,
    pub(crate) id: Option<&'a str>,
    pub(crate) is_dry_run: bool,
}

impl Options {
    pub(crate) async fn run(mut self) -> anyhow::Result<()> {
        // To the parser, `--wait 10s` looks just like `--wait arena`.
        if let (Some(_), [_, last]) = (self.wait, self.fleet.words.as_slice())
            && let Ok(wait) = duration(last)
        {
            self.wait = Some(wait);
            self.fleet.words.pop();
        }
        let name = self.fleet.get()?;
        let session = self.target.connect()?;
        session.announce();
        // A matchmaker's account may allocate without being allowed to read Fleets.
        none_on(403, session.fleet(name).await)?;
        let request = AllocateRequest { wait: self.wait, id: self.request_id.as_deref(), is_dry_run: false };
        let reply = request.send(&session, name).await?;
        match self.output {
            Some(Format::Json) => emit(formats::json(&reply)),
            Some(Format::Yaml) => emit(formats::yaml(&reply)?),
            None => {}
        }
        let server = allocated_server(&reply, name)?;
        if self.output.is_none() {
            note(format_args!("Allocated {}.", server.game_server_name));
            say(summary::endpoint(&server.address, &server.ports));
        }
        Ok(())
    }
}

impl AllocateRequest<'_> {
    pub(crate) async fn send(&self, session: &Session, fleet: &str) -> anyhow::Result<Value> {
        let wait = self.wait.map(|wait| (keys::WAIT, format!("{}ms", wait.as_millis())));
        let options: Value = wait.into_iter().chain(self.id.map(|id| (keys::REQUEST_ID, id.into()))).collect();
        let spec = json!({"selectors": [{"matchLabels": {keys::FLEET: fleet}}], "metadata": {"annotations": options}});
        let request = json!({"apiVersion": ALLOCATION.api_version, "kind": ALLOCATION.name, "spec": spec});
        let dry_run = ("dryRun", if self.is_dry_run { "All" } else { "" });
        let uri = with_query(&ALLOCATION.collection(Some(&session.namespace))?, &[dry_run]);
        Ok(session.post(&uri, &request).await?.print_warnings())
    }
}

pub(crate) fn status_of(reply: &Value) -> anyhow::Result<GameServerAllocationStatus> {
    GameServerAllocationStatus::deserialize(&reply["status"]).context("cannot read the reply")
}

pub(crate) fn allocated_server(reply: &Value, fleet: &str) -> anyhow::Result<GameServerAllocationStatus> {
    let status = status_of(reply)?;
    bail!(NegativeAnswer(match status.state {
        AllocationState::Allocated => return Ok(status),
        AllocationState::Contention => "others took every server that was tried; ask again".into(),
        AllocationState::UnAllocated =>
            format!("Fleet {fleet:?} has no Ready server; `regatta doctor {fleet}` says why"),
    }))
}
