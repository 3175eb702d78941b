//! `regatta get`.

mod columns;
mod printer;
mod usage;

use std::{pin::pin, time::Duration};

use anyhow::ensure;
use clap::{Args, ValueEnum};
use futures::StreamExt;
use kube::api::WatchEvent;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use self::{
    printer::{Printer, identity},
    usage::Usage,
};
use crate::{
    Target,
    kinds::{self, Kind, SERVER},
    output::note,
    session::{Listing, Session, with_query},
};

const WATCH_SECONDS: &str = "240";
/// The API ends each watch before this, so a longer silence is a dead connection.
const WATCH_IDLE_TIMEOUT: Duration = Duration::from_secs(250);
const BETWEEN_WATCHES: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Options {
    /// fleets (flt), servers (gs), sets (gss) or autoscalers (fas), and then any names. Or KIND/NAME
    #[arg(value_name = "KIND", required = true)]
    words: Vec<String>,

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
        let (kind, names) = kinds::objects(&self.words)?;
        let is_search = self.all_namespaces || self.selector.is_some();
        ensure!(names.is_empty() || !is_search, "give either names, or --selector and --all-namespaces");
        let session = self.target.connect()?;
        let mut printer = Printer::new(&self, &kind, &names);

        let mut named = Vec::new();
        for name in &names {
            named.push(session.get(&kind, name).await?);
        }
        if self.watch {
            return self.follow(&session, &kind, &mut printer).await;
        }
        let objects = if names.is_empty() { self.list(&session, &kind).await?.items } else { named };
        match (self.output, objects.as_slice()) {
            (Some(Format::Json | Format::Yaml), _) if names.len() != 1 => {
                printer.print(vec![json!({"apiVersion": "v1", "kind": "List", "items": objects})])
            }
            (_, []) => {
                let place =
                    self.namespace(&session).map_or("any namespace".into(), |name| format!("namespace {name:?}"));
                note(format_args!("No {} in {place} of {}.", kind.plural, session.title));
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
        session.list(kind, self.namespace(session), &[self.labels()]).await
    }

    /// A watch that ends is followed by a new list, of which only the changes are printed.
    async fn follow(&self, session: &Session, kind: &Kind, printer: &mut Printer<'_>) -> anyhow::Result<()> {
        let path = kind.collection(self.namespace(session))?;
        loop {
            let Listing { items, version } = self.list(session, kind).await?;
            printer.print_deletions_missing_from(&items);
            printer.print(items)?;
            let query =
                [("watch", "true"), ("resourceVersion", &version), ("timeoutSeconds", WATCH_SECONDS), self.labels()];
            let request = http::Request::get(with_query(&path, &query)).body(Vec::new())?;
            let events = session.client.request_events::<Value>(request).await;
            let mut events = pin!(events.map_err(|error| session.explain(error))?);
            while let Ok(Some(event)) = timeout(WATCH_IDLE_TIMEOUT, events.next()).await {
                match event {
                    Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => printer.print(vec![object])?,
                    Ok(WatchEvent::Deleted(object)) => printer.print_deletion(&identity(&object)),
                    Ok(WatchEvent::Bookmark(_)) => {}
                    Ok(WatchEvent::Error(status)) | Err(kube::Error::Api(status)) if status.code != 410 => {
                        return Err(session.explain(kube::Error::Api(status)));
                    }
                    _ => break,
                }
            }
            sleep(BETWEEN_WATCHES).await;
        }
    }
}
