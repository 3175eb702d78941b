use serde::{Deserialize, Serialize};

const DEFAULT_CAPACITY: i64 = 1000;

/// A number that the game and the matchmaker both change, such as rooms in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Counter {
    /// The current value.
    #[cfg_attr(feature = "schemars", schemars(range(min = 0)))]
    pub count: i64,
    /// The highest value.
    #[cfg_attr(feature = "schemars", schemars(range(min = 0)))]
    pub capacity: i64,
}

impl Default for Counter {
    fn default() -> Self {
        Self { count: 0, capacity: DEFAULT_CAPACITY }
    }
}

/// A bounded set of strings that the game and the matchmaker both change, such as player ids.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct List {
    /// The most values that the list holds.
    #[cfg_attr(feature = "schemars", schemars(range(min = 0, max = 1000)))]
    pub capacity: i64,
    /// The values, each at most once.
    #[cfg_attr(feature = "schemars", schemars(length(max = 1000), extend("x-kubernetes-list-type" = "set")))]
    pub values: Vec<String>,
}

impl List {
    /// The highest capacity that a list may have.
    pub const MAX_CAPACITY: i64 = 1000;
}

impl Default for List {
    fn default() -> Self {
        Self { capacity: DEFAULT_CAPACITY, values: Vec::new() }
    }
}

/// The players that a game reports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Players {
    /// How many are connected.
    pub count: i64,
    /// How many fit.
    pub capacity: i64,
    /// Who is connected.
    pub ids: Option<Vec<String>>,
}
