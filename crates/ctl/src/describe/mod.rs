//! `regatta describe`: reads what bears on one object, and prints the sheet that its kind's module makes of that.

mod autoscaler;
mod fleet;
mod parts;
mod server;

use clap::Args;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerRecord};
use serde_json::json;

use crate::{
    Target,
    events::{self, Scope},
    get::usage::Usage,
    kinds::{POD, RECORD, SET},
    output::{emit, note},
    platform::Platform,
    rollout::history,
    session::{Session, decode, none_on},
    sheet::Sheet,
    subject::{Named, Subject},
    summary,
};

const MAX_EVENTS: usize = 15;

#[derive(Args)]
pub struct Options {
    /// A Fleet, a server or an autoscaler: NAME, KIND NAME or KIND/NAME
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    words: Vec<String>,

    #[command(flatten)]
    target: Target,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let named = Named::subject(&self.words)?;
        let session = self.target.connect()?;
        let Some(subject) = named.find(&session).await? else { return Err(named.missing(&session).await) };
        let mut reader = Reader { platform: Platform::of(&session).await?, session, forbidden: Vec::new() };
        let (mut sheet, scope, created) = match subject {
            Subject::Fleet(fleet) => {
                let (sheet, scope) = reader.fleet(&fleet).await?;
                (sheet, scope, fleet.creation_timestamp())
            }
            Subject::Server(it) => (reader.server(&it).await?, Scope::Server(it.name_any()), it.creation_timestamp()),
            Subject::Ended(record) => {
                let sheet = server::ended(&record, reader.platform, Timestamp::now());
                (sheet, Scope::Server(record.spec.server), record.spec.created_at)
            }
            Subject::Autoscaler(it) => {
                let sheet = autoscaler::sheet(&it, reader.platform, Timestamp::now())?;
                (sheet, Scope::Autoscaler(it.name_any()), it.creation_timestamp())
            }
        };
        reader.add_events(&mut sheet, &scope, created).await?;
        emit(sheet.render());
        if !reader.forbidden.is_empty() {
            note(format_args!("Left out, since you may not read them: {}.", reader.forbidden.join(", ")));
        }
        Ok(())
    }
}

struct Reader {
    session: Session,
    platform: Platform,
    /// What the user may not read. The rest is shown all the same.
    forbidden: Vec<&'static str>,
}

impl Reader {
    fn allowed<T: Default>(&mut self, what: &'static str, read: anyhow::Result<T>) -> anyhow::Result<T> {
        let read = none_on(403, read)?;
        self.forbidden.extend(read.is_none().then_some(what));
        Ok(read.unwrap_or_default())
    }

    async fn fleet(&mut self, fleet: &Fleet) -> anyhow::Result<(Sheet, Scope)> {
        let name = fleet.name_any();
        let builds = history::table(&self.session, fleet).await;
        let records = self.session.of_fleet::<GameServerRecord>(&RECORD, &name).await;
        let autoscalers = events::list_autoscalers_of(&self.session, &name).await;
        let facts = fleet::Facts {
            autoscalers: self.allowed("its autoscalers", autoscalers)?,
            builds: self.allowed("its builds", builds)?,
            records: self.allowed("its ended servers", records)?,
        };
        let scope = events::fleet_scope(&name, &facts.autoscalers);
        Ok((fleet::sheet(fleet, facts, self.platform, Timestamp::now()), scope))
    }

    async fn server(&mut self, server: &GameServer) -> anyhow::Result<Sheet> {
        let pod = self.session.find(&self.session.path(&POD, &server.name_any())?).await;
        let set = match server.owner_references().iter().find(|owner| owner.kind == SET.name) {
            Some(owner) => self.session.find(&self.session.path(&SET, &owner.name)?).await,
            None => Ok(None),
        };
        let usage = Usage::read(&self.session, Some(&self.session.namespace)).await;
        let facts = server::Facts {
            pod: self.allowed("its Pod", pod)?.map(decode).transpose()?,
            revision: self.allowed("its set", set)?.map(decode).transpose()?.as_ref().and_then(summary::revision),
            usage: usage.map(|usage| usage.columns(&json!(server))).unwrap_or_default(),
        };
        Ok(server::live(server, facts, self.platform, Timestamp::now()))
    }

    async fn add_events(&mut self, sheet: &mut Sheet, scope: &Scope, created: Option<Time>) -> anyhow::Result<()> {
        let events = events::read_notable(&self.session, scope).await;
        let mut events = self.allowed("its events", events)?;
        // Earlier ones are a namesake's.
        events.retain(|event| crate::event_order::last_seen(event) >= created.as_ref().map(|time| time.0));
        let latest = &events[events.len().saturating_sub(MAX_EVENTS)..];
        let heading = match latest.len() < events.len() {
            true => format!("The last {MAX_EVENTS} events (`regatta events` has all)"),
            false => "Events".into(),
        };
        sheet.section(&heading, &events::table(latest, self.platform, Timestamp::now()));
        Ok(())
    }
}
