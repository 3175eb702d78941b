//! The products that are measured.

use clap::ValueEnum;

/// Where both are installed.
pub(crate) const SYSTEM_NAMESPACE: &str = "agones-system";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Product {
    Agones,
    Regatta,
}

impl Product {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Agones => "agones",
            Self::Regatta => "regatta",
        }
    }
}

/// To the kubeconfig's cluster. Retries would hide what is measured.
pub(crate) async fn connect() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer().await?;
    config.default_retry = false;
    Ok(config.try_into()?)
}
