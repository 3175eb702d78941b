//! `regatta get`.

mod columns;
pub(crate) mod ended;
pub(crate) mod nodes;
pub(crate) mod players;
mod printer;
pub(crate) mod usage;

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use serde_json::{Value, json};

use self::{
    ended::Filters,
    nodes::Occupancy,
    printer::{Printer, identity},
    usage::Usage,
};
use crate::{
    Target, UsageError,
    kinds::{self, Kind, NODE, PLAYER, RECORD, SERVER},
    output::note,
    records,
    session::{Listing, Session},
    watch::{self, Update},
};

#[derive(Args)]
pub struct Options {
    /// fleets (flt), servers (gs), sets (gss), autoscalers (fas), nodes or players, and then any names. Or KIND/NAME
    #[arg(value_name = "KIND", required = true)]
    words: Vec<String>,

    /// Servers that have ended, with why. The latest comes last
    #[arg(long)]
    ended: bool,

    /// Only the players of this server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,

    /// Only objects with these labels, such as agones.dev/fleet=arena
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<String>,

    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Go on printing as the objects change
    #[arg(short, long)]
    watch: bool,

    /// Print something other than the usual table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    /// Leave out the table's first line
    #[arg(long)]
    no_headers: bool,

    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Json,
    Yaml,
    Wide,
    Name,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (mut kind, names) = kinds::readable_objects(&self.words)?;
        if self.ended {
            ensure!(
                [SERVER, RECORD].contains(&kind),
                UsageError::new("--ended is for servers, as in `regatta get servers --ended`")
            );
            kind = RECORD;
        }
        let has_no_filter =
            if kind == PLAYER { self.filters.is_empty_but_for_fleet() } else { self.filters.is_empty() };
        ensure!(kind == RECORD || has_no_filter, UsageError::new("that filter is for `regatta get servers --ended`"));
        if kind == PLAYER {
            return players::run(&self, &names).await;
        }
        ensure!(self.server.is_none(), UsageError::new("--server is for `regatta get players`"));
        let is_search = self.all_namespaces || self.selector.is_some();
        ensure!(
            names.is_empty() || !is_search,
            UsageError::new("give either names, or --selector and --all-namespaces")
        );
        ensure!(
            kind != NODE || !self.watch,
            UsageError::new("--watch is not for nodes, whose rows are counts of servers")
        );
        let session = self.target.connect()?;
        let mut printer = Printer::new(&self, &kind, &names);
        if kind == NODE && matches!(self.output, Some(Format::Wide) | None) {
            printer.occupancy = Occupancy::read(&session).await?;
        }

        let mut named = Vec::new();
        for name in &names {
            named.extend(by_name(&session, &kind, name).await?);
        }
        if self.watch {
            return self.follow(&session, &kind, &mut printer).await;
        }
        let mut objects = if names.is_empty() { self.list(&session, &kind).await?.items } else { named };
        objects.retain(|object| self.accepts(object));
        match (self.output, objects.as_slice()) {
            (Some(Format::Json | Format::Yaml), _) if names.len() != 1 || objects.len() != 1 => {
                printer.print(vec![json!({"apiVersion": "v1", "kind": "List", "items": objects})])
            }
            (_, []) if kind == NODE => {
                note(format_args!("No such nodes in {}.", session.title));
                Ok(())
            }
            (_, []) => {
                let place =
                    self.namespace(&session).map_or("any namespace".into(), |name| format!("namespace {name:?}"));
                let such = if self.filters.is_empty() { "" } else { "such " };
                let what = if kind == RECORD { "ended servers" } else { &kind.plural };
                note(format_args!("No {such}{what} in {place} of {}.", session.title));
                Ok(())
            }
            (Some(Format::Wide) | None, _) if kind == SERVER => {
                printer.usage = Usage::read(&session, self.namespace(&session)).await;
                printer.print(objects)
            }
            _ => printer.print(objects),
        }
    }

    fn namespace<'a>(&self, session: &'a Session) -> Option<&'a str> {
        (!self.all_namespaces).then_some(&session.namespace)
    }

    fn labels(&self) -> (&str, &str) {
        ("labelSelector", self.selector.as_deref().unwrap_or_default())
    }

    async fn list(&self, session: &Session, kind: &Kind) -> anyhow::Result<Listing> {
        let mut listing =
            session.list(kind, self.namespace(session).filter(|_| *kind != NODE), &[self.labels()]).await?;
        if *kind == RECORD {
            records::sort(&mut listing.items);
        }
        Ok(listing)
    }

    /// A record that cannot be read passes, so that printing it gives the error.
    fn accepts(&self, object: &Value) -> bool {
        let passes = |record| self.filters.accept(&record, Timestamp::now());
        self.filters.is_empty() || serde_json::from_value(object["spec"].clone()).ok().is_none_or(passes)
    }

    /// A watch that ends is followed by a new list, of which only the changes are printed.
    async fn follow(&self, session: &Session, kind: &Kind, printer: &mut Printer<'_>) -> anyhow::Result<()> {
        let print = |update| {
            match update {
                Update::Listed(mut objects) => {
                    if *kind == RECORD {
                        records::sort(&mut objects);
                    }
                    printer.print_deletions_missing_from(&objects);
                    printer.print(objects)?;
                }
                Update::Changed(object) => printer.print(vec![object])?,
                Update::Deleted(object) => printer.print_deletion(&identity(&object)),
            }
            Ok(())
        };
        watch::follow(session, kind, self.namespace(session), &[self.labels()], print).await
    }
}

/// One object, except that a server's name stands for the records of all that have had it.
async fn by_name(session: &Session, kind: &Kind, name: &str) -> anyhow::Result<Vec<Value>> {
    if *kind == NODE {
        let node = session.find(&NODE.object(None, name)?).await?;
        return Ok(vec![node.with_context(|| format!("no Node {name:?} in {}", session.title))?]);
    }
    if let Some(object) = session.find(&session.path(kind, name)?).await? {
        return Ok(vec![object]);
    }
    if *kind == SERVER {
        return Err(records::missing_server(session, name).await);
    }
    if *kind != RECORD {
        return Err(session.missing(kind, name).await);
    }
    let records = records::of_server(session, name).await?;
    if records.is_empty() {
        ensure!(session.find(&session.path(&SERVER, name)?).await?.is_none(), "{name} has not ended");
        return Err(records::unrecorded(session, name).await);
    }
    Ok(records)
}
