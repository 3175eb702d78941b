//! `regatta allocate`.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, bail};
use clap::Args;
use regatta_api::{
    Fleet,
    allocation::{AllocationState, GameServerAllocationStatus},
    keys,
};
use regatta_model::seats;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    NegativeAnswer, Target, duration,
    formats::Format,
    kinds::{ALLOCATION, FleetName},
    output::{counted, emit, note, say},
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

    /// Hold a seat in a room for this player, and print the ticket after the address. Repeat it for a party
    #[arg(long = "player", value_name = "NAME")]
    players: Vec<String>,

    /// Print the whole reply
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    target: Target,
}

#[derive(Default)]
pub(crate) struct AllocateRequest<'a> {
    pub(crate) wait: Option<Duration>,
    pub(crate) id: Option<&'a str>,
    pub(crate) is_dry_run: bool,
    pub(crate) party: Option<Party<'a>>,
}

/// Players who want seats in one room.
pub(crate) struct Party<'a> {
    list: String,
    players: &'a [String],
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
        let fleet = none_on(403, session.fleet(name).await)?;
        let party = (!self.players.is_empty()).then(|| Party::new(&self.players, fleet.as_ref())).transpose()?;
        let request = AllocateRequest { wait: self.wait, id: self.request_id.as_deref(), is_dry_run: false, party };
        let reply = request.send(&session, name).await?;
        if let Some(format) = self.output {
            emit(format.render(&reply)?);
        }
        if request.party.is_some() && status_of(&reply)?.state == AllocationState::UnAllocated {
            let wanted = counted(i64::try_from(self.players.len())?, "free seat");
            bail!(NegativeAnswer(format!("no room of Fleet {name:?} has {wanted}; see `regatta get servers`")));
        }
        let server = allocated_server(&reply, name)?;
        if self.output.is_none() {
            note(format_args!("Allocated {}.", server.game_server_name));
            let endpoint = summary::endpoint(&server.address, &server.ports);
            match &request.party {
                Some(party) => {
                    party.tickets(&server)?.iter().for_each(|ticket| say(format_args!("{endpoint} {ticket}")))
                }
                None => say(endpoint),
            }
        }
        Ok(())
    }
}

impl<'a> Party<'a> {
    /// `fleet` is `None` for someone who may not read it.
    fn new(players: &'a [String], fleet: Option<&Fleet>) -> anyhow::Result<Self> {
        let fleet =
            fleet.context("--player needs the right to get the Fleet, whose template names its list of seats")?;
        let annotations = fleet.spec.template.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
        let list = annotations.and_then(seats::list_name).with_context(|| {
            format!("--player is for a Fleet of rooms, but this one's template lacks the annotation {}", keys::SEATS)
        })?;
        Ok(Self { list: list.into(), players })
    }

    /// In the order of the players.
    fn tickets(&self, server: &GameServerAllocationStatus) -> anyhow::Result<Vec<String>> {
        let text = server.metadata.as_ref().and_then(|metadata| metadata.annotations.get(keys::TICKETS));
        let tickets: HashMap<String, String> =
            serde_json::from_str(text.map_or("{}", String::as_str)).context("cannot read the tickets")?;
        let ticket = |player: &String| {
            let missing = || format!("the answer has no ticket for {player:?}; is that server's build a room?");
            tickets.get(player).cloned().with_context(missing)
        };
        self.players.iter().map(ticket).collect()
    }
}

impl AllocateRequest<'_> {
    pub(crate) async fn send(&self, session: &Session, fleet: &str) -> anyhow::Result<Value> {
        let wait = self.wait.map(|wait| (keys::WAIT, format!("{}ms", wait.as_millis())));
        let options: Value = wait.into_iter().chain(self.id.map(|id| (keys::REQUEST_ID, id.into()))).collect();
        let labels = json!({keys::FLEET: fleet});
        let mut spec = json!({"selectors": [{"matchLabels": labels}], "metadata": {"annotations": options}});
        if let Some(Party { list, players }) = &self.party {
            spec["selectors"] =
                json!([{"matchLabels": labels, "gameServerState": "Allocated"}, {"matchLabels": labels}]);
            spec["lists"] = json!({list: {"addValues": players}});
        }
        let request = json!({"apiVersion": ALLOCATION.api_version, "kind": ALLOCATION.name, "spec": spec});
        let dry_run = ("dryRun", if self.is_dry_run { "All" } else { "" });
        let uri = with_query(&ALLOCATION.collection(Some(&session.namespace))?, &[dry_run]);
        Ok(session.post(&uri, &request).await?.print_warnings())
    }
}

/// Why no dry run of an allocation is sent where `honors_dry_run` says no.
pub(crate) const NO_DRY_RUN: &str =
    "this cluster is not known to run Regatta, and Agones takes a real server for a dry run";

/// Agones ignores `dryRun` in an allocation. Regatta's kinds and fields outlive a move back to Agones, so the sign is
/// the OpenAPI document, which comes from whoever answers allocations now, and which every user may read.
pub(crate) async fn honors_dry_run(session: &Session) -> anyhow::Result<bool> {
    if session.is_standalone().await? {
        return Ok(true);
    }
    let group = crate::kinds::group_path(&ALLOCATION.api_version)?;
    // That nobody answers is an error, and no mere doubt.
    session.read(&group).await?;
    Ok(session.read(&format!("/openapi/v3{group}")).await.is_ok_and(|document| document["info"]["title"] == "Regatta"))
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
