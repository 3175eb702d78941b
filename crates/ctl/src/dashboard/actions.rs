//! What the buttons do. Each is a command of the command line.

use anyhow::{bail, ensure};
use serde::Serialize;

use super::query::Query;
use crate::{
    allocate::{self, AllocateRequest},
    rollout::{self, Undo, canary},
    scale,
    session::Session,
    summary,
};

#[derive(Serialize)]
pub(super) struct Outcome {
    message: String,
    /// The one that was allocated.
    server: Option<String>,
}

pub(super) async fn perform(session: &Session, fleet: &str, query: &Query) -> anyhow::Result<Outcome> {
    let message = match query.text("action")? {
        "allocate" => return allocate(session, fleet, query.text("id")?).await,
        "scale" => {
            let replicas: i32 = query.number("replicas")?;
            ensure!(replicas >= 0, "a Fleet cannot have fewer than 0 servers");
            scale::scale(session, fleet, replicas).await?
        }
        "pause" => rollout::set_paused(session, fleet, true).await?,
        "resume" => rollout::set_paused(session, fleet, false).await?,
        // Both go by number, so that it is the build that the user has confirmed.
        "promote" => canary::promote(session, fleet, Some(query.number("revision")?)).await?,
        "undo" => Undo::prepare(session, fleet, Some(query.number("revision")?)).await?.send(session).await?,
        other => bail!("there is no action {other:?}"),
    };
    Ok(Outcome { message, server: None })
}

/// The page repeats the `id` until it has seen a server, so no retry takes a second one.
async fn allocate(session: &Session, fleet: &str, id: &str) -> anyhow::Result<Outcome> {
    let reply = AllocateRequest { id: Some(id), ..AllocateRequest::default() }.send(session, fleet).await?;
    let server = allocate::allocated_server(&reply, fleet)?;
    let endpoint = summary::endpoint(&server.address, &server.ports);
    let message = format!("Allocated {} at {endpoint}", server.game_server_name);
    Ok(Outcome { message, server: Some(server.game_server_name) })
}
