//! `regatta replay`, with an empty API in memory that checks its manifests.

use regatta_node::Machine;

pub(crate) async fn run(options: regatta_ctl::Replay) -> anyhow::Result<()> {
    let server = crate::up::api::builder(Machine::ideal()).start().await?;
    options.run(server.client()).await
}
