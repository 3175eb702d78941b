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
