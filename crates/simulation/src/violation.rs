use std::{fmt, mem::discriminant};

/// Why a run failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Violation {
    Always(String),
    Eventually(String),
    /// How it differs from that of a run without faults.
    EndState(Vec<String>),
    Panic(String),
    Workload(String),
    /// A process failed though no fault had struck.
    Exit(String),
    Setup(String),
    NoRest(usize),
    Spin,
    /// It could not fail.
    Vacuous,
    NotRepeatable(String),
}

impl Violation {
    /// Whether a shrunk run still shows the same bug. Messages may hold generated names, which change.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        match self {
            Self::Always(_) | Self::Eventually(_) => self == other,
            _ => discriminant(self) == discriminant(other),
        }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Always(name) => write!(f, "{name:?} does not always hold"),
            Self::Eventually(name) => write!(f, "{name:?} does not hold in the end"),
            Self::EndState(differences) => {
                write!(f, "it ends otherwise than a run without faults\n  {}", differences.join("\n  "))
            }
            Self::Panic(message) | Self::Exit(message) => f.write_str(message),
            Self::Workload(error) => write!(f, "the workload failed: {error}"),
            Self::Setup(error) => write!(f, "the API server cannot start: {error}"),
            Self::NoRest(steps) => write!(f, "it has not come to rest after {steps} requests and writes"),
            Self::Spin => {
                f.write_str("simulated time stands still, since a task never waits. Look for a requeue after no time")
            }
            Self::Vacuous => {
                f.write_str("no process has written anything, and there is no `eventually`, so nothing is tested")
            }
            Self::NotRepeatable(sign) => write!(f, "it is not repeatable: {sign}"),
        }
    }
}
