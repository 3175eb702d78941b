//! `regatta get`.

mod columns;

use std::{collections::HashMap, pin::pin, time::Duration};

use anyhow::ensure;
use clap::{Args, ValueEnum};
use futures::StreamExt;
use jiff::Timestamp;
use kube::api::WatchEvent;
use serde_json::{Value, json};

use self::columns::Columns;
use crate::{
    Target,
    kinds::{self, Kind},
    output::{self, emit, note, say},
    session::{Listing, Session, name_of, with_query},
    table::{Cell, Table, cell},
};

/// Within the client's limit for a silent connection.
const WATCH_SECONDS: &str = "240";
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
        let session = self.target.connect().await?;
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
            printer.print(items)?;
            let query =
                [("watch", "true"), ("resourceVersion", &version), ("timeoutSeconds", WATCH_SECONDS), self.labels()];
            let request = http::Request::get(with_query(&path, &query)).body(Vec::new())?;
            let events = session.client.request_events::<Value>(request).await;
            let mut events = pin!(events.map_err(|error| session.explain(error))?);
            while let Some(event) = events.next().await {
                match event {
                    Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => printer.print(vec![object])?,
                    Ok(WatchEvent::Deleted(object)) => printer.print_deletion(&object),
                    Ok(WatchEvent::Bookmark(_)) => {}
                    Ok(WatchEvent::Error(status)) | Err(kube::Error::Api(status)) if status.code != 410 => {
                        return Err(session.explain(kube::Error::Api(status)));
                    }
                    _ => break,
                }
            }
            tokio::time::sleep(BETWEEN_WATCHES).await;
        }
    }
}

struct Printer<'a> {
    options: &'a Options,
    kind: &'a Kind,
    names: &'a [&'a str],
    columns: Columns,
    table: Table,
    owes_header: bool,
    /// By UID, what a watch printed last, without the ages.
    printed: HashMap<String, Vec<Cell>>,
}

impl<'a> Printer<'a> {
    fn new(options: &'a Options, kind: &'a Kind, names: &'a [&'a str]) -> Self {
        let (columns, table, owes_header) = (Columns::of(kind), Table::default(), !options.no_headers);
        Self { options, kind, names, columns, table, owes_header, printed: HashMap::new() }
    }

    fn print(&mut self, objects: Vec<Value>) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        for mut object in objects {
            hide_owners(&mut object);
            if self.options.watch && !self.is_news(&object)? {
                continue;
            }
            match self.options.output {
                Some(Format::Json) => output::json(&object),
                Some(Format::Yaml) if self.options.watch => output::yaml(&object).map(|()| emit("---\n"))?,
                Some(Format::Yaml) => output::yaml(&object)?,
                Some(Format::Name) => say(self.kind.tag(name_of(&object))),
                Some(Format::Wide) | None => rows.push(self.row(object, Timestamp::now())?),
            }
        }
        if !rows.is_empty() && std::mem::take(&mut self.owes_header) {
            let first = self.options.all_namespaces.then(|| cell("NAMESPACE"));
            rows.insert(0, first.into_iter().chain(self.columns.header(self.is_wide())).collect());
        }
        emit(self.table.render(&rows));
        Ok(())
    }

    fn print_deletion(&mut self, object: &Value) {
        if self.printed.remove(&object["metadata"]["uid"].to_string()).is_some() {
            let line = format!("{} deleted", self.kind.tag(name_of(object)));
            match self.options.output {
                Some(Format::Wide) | None => say(line),
                _ => note(line),
            }
        }
    }

    fn is_news(&mut self, object: &Value) -> anyhow::Result<bool> {
        if !self.names.is_empty() && !self.names.contains(&name_of(object)) {
            return Ok(false);
        }
        let shown = match self.options.output {
            Some(Format::Json | Format::Yaml) => vec![cell(&object["metadata"]["resourceVersion"])],
            Some(Format::Name) => Vec::new(),
            Some(Format::Wide) | None => self.row(object.clone(), Timestamp::UNIX_EPOCH)?,
        };
        Ok(self.printed.insert(object["metadata"]["uid"].to_string(), shown.clone()) != Some(shown))
    }

    fn row(&self, object: Value, now: Timestamp) -> anyhow::Result<Vec<Cell>> {
        let namespace = object["metadata"]["namespace"].as_str().filter(|_| self.options.all_namespaces).map(cell);
        Ok(namespace.into_iter().chain(self.columns.row(object, self.is_wide(), now)?).collect())
    }

    fn is_wide(&self) -> bool {
        self.options.output == Some(Format::Wide)
    }
}

/// As kubectl does, since `managedFields` are longer than all the rest.
fn hide_owners(object: &mut Value) {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten().for_each(hide_owners);
}
