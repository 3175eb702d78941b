//! `regatta scale`.

use clap::Args;
use kube::ResourceExt;
use regatta_api::FleetAutoscaler;
use serde_json::json;

use crate::{
    Target,
    kinds::{AUTOSCALER, FLEET, FleetName},
    output::say,
    session::Session,
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    fleet: FleetName,

    /// How many servers to keep, those in a match included. No match is ended
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(0..), allow_negative_numbers = true)]
    replicas: i32,

    #[command(flatten)]
    target: Target,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let name = self.fleet.get()?;
        let session = self.target.connect()?;
        session.announce();
        say(scale(&session, name, self.replicas).await?);
        Ok(())
    }
}

pub(crate) async fn scale(session: &Session, name: &str, replicas: i32) -> anyhow::Result<String> {
    let before = session.fleet(name).await?.spec.replicas.unwrap_or(0);
    session.merge(&(session.path(&FLEET, name)? + "/scale"), &json!({"spec": {"replicas": replicas}})).await?;
    // Whoever may scale need not be allowed to list these.
    let autoscalers: Vec<FleetAutoscaler> = session.all(&AUTOSCALER, &[]).await.unwrap_or_default();
    let owner = autoscalers.iter().find(|autoscaler| autoscaler.spec.fleet_name == name);
    let caveat = owner.map(|owner| format!(", but the autoscaler {:?} will set it again", owner.name_any()));
    Ok(format!("{} scaled from {before} to {replicas}{}", FLEET.tag(name), caveat.unwrap_or_default()))
}
