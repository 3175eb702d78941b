//! The one object that a command is about.

use anyhow::{anyhow, bail};
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerRecord};

use crate::{
    UsageError,
    kinds::{self, AUTOSCALER, FLEET, Kind, RECORD, SERVER},
    records,
    session::{Session, decode, none_on},
};

/// What the command line says of it.
pub(crate) struct Named<'a> {
    pub(crate) kind: Option<Kind>,
    pub(crate) name: &'a str,
}

pub(crate) enum Subject {
    Fleet(Box<Fleet>),
    Server(Box<GameServer>),
    Ended(Box<GameServerRecord>),
    Autoscaler(Box<FleetAutoscaler>),
}

impl<'a> Named<'a> {
    /// Reads `NAME`, `KIND NAME` or `KIND/NAME`. `expected` words the `allowed` kinds.
    pub(crate) fn parse(words: &'a [String], allowed: &[Kind], expected: &str) -> anyhow::Result<Self> {
        if let [name] = words
            && !name.contains('/')
        {
            return Ok(Self { kind: None, name });
        }
        match kinds::objects(words)? {
            (kind, names) if allowed.contains(&kind) && names.len() == 1 => {
                Ok(Self { kind: Some(kind), name: names[0] })
            }
            _ => bail!(UsageError::new(format!("expected {expected}, but got {:?}", words.join(" ")))),
        }
    }

    pub(crate) fn subject(words: &'a [String]) -> anyhow::Result<Self> {
        Self::parse(words, &[FLEET, SERVER, RECORD, AUTOSCALER], "one Fleet, server or autoscaler")
    }

    /// A name alone is that of a server, a Fleet, an autoscaler or a server that has ended, in that order.
    pub(crate) async fn find(&self, session: &Session) -> anyhow::Result<Option<Subject>> {
        for kind in self.kind.clone().map_or(vec![SERVER, FLEET, AUTOSCALER], |kind| vec![kind]) {
            let Some(object) = session.find(&session.path(&kind, self.name)?).await? else { continue };
            return Ok(Some(match kind {
                kind if kind == FLEET => Subject::Fleet(decode(object)?),
                kind if kind == AUTOSCALER => Subject::Autoscaler(decode(object)?),
                kind if kind == RECORD => Subject::Ended(decode(object)?),
                _ => Subject::Server(decode(object)?),
            }));
        }
        if !self.may_be_server() {
            return Ok(None);
        }
        // Whoever may not read records hears of that from `missing`.
        let record = none_on(403, records::latest_of_server(session, self.name).await)?.flatten();
        Ok(record.map(|record| Subject::Ended(record.into())))
    }

    /// The error for when there is none.
    pub(crate) async fn missing(&self, session: &Session) -> anyhow::Error {
        match &self.kind {
            Some(kind) if !self.may_be_server() => session.missing(kind, self.name).await,
            None if let Ok(kind) = Kind::parse(self.name) => {
                anyhow!(UsageError::new(format!("name one of the {0}; `regatta get {0}` lists them", kind.plural)))
            }
            None => {
                let of_servers = records::missing_server(session, self.name).await;
                anyhow!("no Fleet or autoscaler has that name, and {of_servers:#}")
            }
            Some(_) => records::missing_server(session, self.name).await,
        }
    }

    fn may_be_server(&self) -> bool {
        self.kind.as_ref().is_none_or(|kind| [SERVER, RECORD].contains(kind))
    }
}
