//! `regatta rollout`.

pub(crate) mod canary;
pub(crate) mod changes;
pub(crate) mod history;
mod status;
mod undo;

use std::time::Duration;

use clap::{Args, Subcommand};
use jiff::Timestamp;
use regatta_api::{Fleet, keys};
use serde_json::json;

pub(crate) use self::{status::follow, undo::Undo};
use crate::{
    Target, duration,
    kinds::{FLEET, FleetName},
    output::{note, say},
    session::{Session, decode},
    summary,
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
    /// Wait until every unused server runs the current build, or a canary holds. It fails if that build does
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
    /// Give the new build only a share of the new matches, in this rollout or in the next
    Canary {
        #[command(flatten)]
        fleet: FleetName,

        /// In percent, from 1 to 99
        #[arg(long, value_name = "N", value_parser = canary::share, allow_negative_numbers = true)]
        share: u8,
    },
    /// End the canary, and give its build all new matches
    Promote(FleetName),
    /// Replace the unused servers, as after a change to a ConfigMap. It also tries a failed build again
    Restart {
        #[command(flatten)]
        fleet: FleetName,

        /// Why, for `history`
        #[arg(long, value_name = "TEXT")]
        change_cause: Option<String>,
    },
    /// Go back to an earlier build
    Undo {
        #[command(flatten)]
        fleet: FleetName,

        /// A number from `history` [default: the last build that worked]
        #[arg(long, value_name = "N")]
        to_revision: Option<i64>,
    },
    /// Roll out the template as it is written, without the annotations with which an upgrade kept its old meaning
    Enforce(FleetName),
    /// List the Fleet's builds, what each changed, and how its matches went
    History {
        #[command(flatten)]
        fleet: FleetName,

        /// Show this build alone, with each field that it changed
        #[arg(long, value_name = "N")]
        revision: Option<i64>,
    },
}

impl Action {
    fn fleet(&self) -> &FleetName {
        match self {
            Self::Status { fleet, .. }
            | Self::Pause(fleet)
            | Self::Resume(fleet)
            | Self::Canary { fleet, .. }
            | Self::Promote(fleet)
            | Self::Restart { fleet, .. }
            | Self::Undo { fleet, .. }
            | Self::Enforce(fleet)
            | Self::History { fleet, .. } => fleet,
        }
    }
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let name = self.action.fleet().get()?;
        let session = self.target.connect()?;
        if !matches!(self.action, Action::Status { .. } | Action::History { .. }) {
            session.announce();
        }
        say(match &self.action {
            Action::Status { timeout, .. } => return follow(&session, name, *timeout).await,
            Action::History { revision, .. } => return history::print(&session, name, *revision).await,
            Action::Pause(_) => set_paused(&session, name, true).await?,
            Action::Resume(_) => set_paused(&session, name, false).await?,
            Action::Canary { share, .. } => canary::hold(&session, name, *share).await?,
            Action::Promote(_) => canary::promote(&session, name, None).await?,
            Action::Restart { change_cause, .. } => restart(&session, name, change_cause.as_deref()).await?,
            Action::Enforce(_) => enforce(&session, name).await?,
            Action::Undo { to_revision, .. } => {
                let undo = Undo::prepare(&session, name, *to_revision).await?;
                note(format_args!("Going back to {}", undo.target));
                undo.send(&session).await?
            }
        });
        Ok(())
    }
}

/// The stamp belongs to another field manager than `apply`, so applying the same manifest again keeps it.
async fn restart(session: &Session, name: &str, cause: Option<&str>) -> anyhow::Result<String> {
    let fleet = session.fleet(name).await?;
    let patch = json!({
        "metadata": {"annotations": {keys::CHANGE_CAUSE: cause}},
        "spec": {"template": {"metadata": {"annotations": {keys::RESTARTED_AT: format!("{:.3}", Timestamp::now())}}}},
    });
    session.merge(&session.path(&FLEET, name)?, &patch).await?;
    Ok(match summary::has_option(&fleet, keys::PAUSED) {
        true => format!("{} is paused, and restarts after `regatta rollout resume {name}`", FLEET.tag(name)),
        false => format!("{} restarted", FLEET.tag(name)),
    })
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
