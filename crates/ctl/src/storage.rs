//! What `regatta up` says of its database.

use serde::Deserialize;

use crate::session::{Session, decode};

#[derive(Deserialize)]
pub(crate) struct Storage {
    pub(crate) database: String,
    pub(crate) bytes: u64,
    /// Why it can take no write now.
    pub(crate) failure: Option<String>,
}

impl Storage {
    /// Only for one machine. `None` for a daemon of an earlier release.
    pub(crate) async fn read(session: &Session) -> anyhow::Result<Option<Self>> {
        session.find("/storage").await?.map(decode).transpose()
    }

    pub(crate) fn problem(&self) -> Option<String> {
        let failure = self.failure.as_ref()?;
        Some(format!("Allocations and changes cannot be stored in {}, since {failure}", self.database))
    }
}
