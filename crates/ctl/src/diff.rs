//! `regatta diff`.

use anyhow::ensure;
use clap::Args;

use crate::{
    NegativeAnswer,
    apply::{Manifests, Mode},
    output::{counted, note},
};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    manifests: Manifests,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let differing = self.manifests.apply(Mode::Diff).await?;
        ensure!(
            differing == 0,
            NegativeAnswer(format!("`regatta apply` would change {}", counted(differing, "object")))
        );
        note("Nothing would change.");
        Ok(())
    }
}
