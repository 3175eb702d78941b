/// Something that `kubectl describe` shows about an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub(super) severity: Severity,
    pub(super) reason: String,
    pub(super) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Severity {
    Routine,
    Normal,
    Warning,
}

impl Event {
    /// Something expected. The reason is one word in UpperCamelCase; the message is for people.
    pub fn normal(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { severity: Severity::Normal, reason: reason.to_string(), message: message.into() }
    }

    /// Something expected that happens, in the same words, to each of an owner's many dependents.
    ///
    /// For one controlling owner, 25 are written at once, and then one a second. The others are counted in one Event of that
    /// owner, and so are all while the API server is behind.
    pub fn routine(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { severity: Severity::Routine, ..Self::normal(reason, message) }
    }

    /// Something that went wrong. It goes ahead of the others, and is never dropped to make room for them.
    pub fn warning(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::normal(reason, message) }
    }

    /// The message for people.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// As Kubernetes names it.
    pub(super) fn type_(&self) -> &'static str {
        if self.severity == Severity::Warning { "Warning" } else { "Normal" }
    }
}
