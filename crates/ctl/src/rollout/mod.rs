//! `regatta rollout`.

mod history;
mod status;

use std::time::Duration;

use clap::{Args, Subcommand};
use regatta_api::{Fleet, keys};
use serde_json::json;

pub(crate) use self::{history::undo, status::follow};
use crate::{
    Target, duration,
    kinds::{FLEET, FleetName},
    output::say,
    session::{Session, decode},
};

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// Wait until every unused server runs the current build. It fails if that build does
    Status {
        #[command(flatten)]
        fleet: FleetName,

        /// Give up after this long [default: never]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        timeout: Option<Duration>,
    },
    /// Hold the rollout where it is. Scaling goes on
    Pause(FleetName),
    /// Go on after a pause
    Resume(FleetName),
    /// Go back to an earlier build
    Undo {
        #[command(flatten)]
        fleet: FleetName,

        /// A number from `history` [default: the one before the current]
        #[arg(long, value_name = "N")]
        to_revision: Option<i64>,
    },
    /// Roll out the template as it is written, without the annotations with which an upgrade kept its old meaning
    Enforce(FleetName),
    /// List the builds that the Fleet can go back to
    History(FleetName),
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let session = self.target.connect()?;
        if !matches!(self.action, Action::Status { .. } | Action::History(_)) {
            session.announce();
        }
        say(match &self.action {
            Action::Status { fleet, timeout } => return follow(&session, fleet.get()?, *timeout).await,
            Action::History(fleet) => return history::print(&session, fleet.get()?).await,
            Action::Pause(fleet) => set_paused(&session, fleet.get()?, true).await?,
            Action::Resume(fleet) => set_paused(&session, fleet.get()?, false).await?,
            Action::Enforce(fleet) => enforce(&session, fleet.get()?).await?,
            Action::Undo { fleet, to_revision } => undo(&session, fleet.get()?, *to_revision).await?,
        });
        Ok(())
    }
}

async fn enforce(session: &Session, name: &str) -> anyhow::Result<String> {
    let before = session.fleet(name).await?;
    let pod = json!({"metadata": {"annotations": {keys::LOCAL_IMAGES: null, keys::IGNORED_FIELDS: null}}});
    let patch = json!({"spec": {"template": {"spec": {"template": pod}}}});
    let after: Fleet = decode(session.merge(&session.path(&FLEET, name)?, &patch).await?)?;
    let is_same = after.spec.template.is_equivalent(&before.spec.template);
    Ok(format!("{} {}", FLEET.tag(name), if is_same { "unchanged" } else { "configured" }))
}

pub(crate) async fn set_paused(session: &Session, name: &str, is_paused: bool) -> anyhow::Result<String> {
    session.fleet(name).await?;
    let patch = json!({"metadata": {"annotations": {keys::PAUSED: is_paused.then_some("true")}}});
    session.merge(&session.path(&FLEET, name)?, &patch).await?;
    Ok(format!("{} {}", FLEET.tag(name), if is_paused { "paused" } else { "resumed" }))
}
