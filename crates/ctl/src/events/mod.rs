//! `regatta events`.

mod scope;

use std::collections::HashMap;

use clap::Args;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use regatta_api::FleetAutoscaler;
use serde_json::{Value, json};

pub(crate) use self::scope::{Scope, subject_of};
use crate::{
    Target,
    event_order::{last_seen, sort_by_time},
    formats::Format,
    kinds::{AUTOSCALER, EVENT, FLEET},
    output::{Tone, emit, note},
    platform::Platform,
    session::{Session, decode, none_on},
    subject::{Named, Subject},
    table::{Cell, Table, cell, since, with_header},
    watch::{self, Update},
};

const COLUMNS: [&str; 5] = ["AGE", "TYPE", "REASON", "OBJECT", "MESSAGE"];
/// What a watch leaves for each of them.
const WATCH_WIDTHS: [usize; 4] = [10, 7, 21, 36];
const NAMESPACE_WIDTH: usize = 14;

#[derive(Args)]
pub struct Options {
    /// A Fleet, a server or an autoscaler: NAME, KIND NAME or KIND/NAME [default: everything in the namespace]
    #[arg(value_name = "NAME", num_args = 0..=2)]
    words: Vec<String>,

    /// Only what went wrong
    #[arg(long)]
    warnings: bool,

    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "words")]
    all_namespaces: bool,

    /// Go on printing as more happens
    #[arg(short, long)]
    watch: bool,

    /// Print the Events themselves
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,

    #[command(flatten)]
    target: Target,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let named = (!self.words.is_empty()).then(|| Named::subject(&self.words)).transpose()?;
        let session = self.target.connect()?;
        let platform = Platform::of(&session).await?;
        let scope = match &named {
            None => Scope::All,
            Some(named) => scope_of(&session, named).await?,
        };
        let namespace = (!self.all_namespaces).then_some(session.namespace.as_str());
        let selector =
            Vec::from_iter(scope.field_selector().into_iter().chain(self.warnings.then(|| "type=Warning".into())));
        let selector = selector.join(",");
        let selector = [("fieldSelector", selector.as_str())];
        if self.watch {
            let mut printer = Printer::new(&self, platform);
            let print = |update| match update {
                Update::Listed(objects) => printer.print_news(in_scope(&scope, objects)?),
                Update::Changed(object) => printer.print_news(in_scope(&scope, vec![object])?),
                Update::Deleted(object) => {
                    printer.printed.remove(object["metadata"]["uid"].as_str().unwrap_or_default());
                    Ok(())
                }
            };
            return watch::follow(&session, &EVENT, namespace, &selector, print).await;
        }
        let events = in_scope(&scope, session.list(&EVENT, namespace, &selector).await?.items)?;
        match self.output {
            Some(format) => emit(format.render(&json!({"apiVersion": "v1", "kind": "List", "items": events}))?),
            None if events.is_empty() => {
                let what = if self.warnings { "warnings" } else { "events" };
                let lifetime = platform.pick("an hour, or until `regatta up` stops", "an hour, on most clusters");
                note(format_args!("No {what} in {}. They are kept for {lifetime}.", session.title));
            }
            None => emit(Table::default().render(&self.rows(&events, platform))),
        }
        Ok(())
    }

    fn rows(&self, events: &[Event], platform: Platform) -> Vec<Vec<Cell>> {
        let mut rows = table(events, platform, Timestamp::now());
        if self.all_namespaces {
            let namespaces = events.iter().map(|event| cell(event.namespace().unwrap_or_default()));
            let column = [cell("NAMESPACE")].into_iter().chain(namespaces);
            rows.iter_mut().zip(column).for_each(|(row, cell)| row.insert(0, cell));
        }
        rows
    }
}

/// Prints each event of a watch once, and again whenever it recurs.
struct Printer<'a> {
    options: &'a Options,
    platform: Platform,
    table: Table,
    needs_header: bool,
    /// The version of each, by its UID.
    printed: HashMap<String, Option<String>>,
}

impl<'a> Printer<'a> {
    fn new(options: &'a Options, platform: Platform) -> Self {
        let mut table = Table::default();
        table.reserve(options.all_namespaces.then_some(NAMESPACE_WIDTH).into_iter().chain(WATCH_WIDTHS));
        Self { options, platform, table, needs_header: true, printed: HashMap::new() }
    }

    fn print_news(&mut self, mut events: Vec<Event>) -> anyhow::Result<()> {
        events.retain(|event| {
            let version = event.resource_version();
            self.printed.insert(event.uid().unwrap_or_default(), version.clone()) != Some(version)
        });
        if let Some(format) = self.options.output {
            let separator = if matches!(format, Format::Yaml) { "---\n" } else { "" };
            for event in &events {
                emit(format.render(&json!(event))? + separator);
            }
        } else if !events.is_empty() {
            let first = usize::from(!std::mem::take(&mut self.needs_header));
            emit(self.table.render(&self.options.rows(&events, self.platform)[first..]));
        }
        Ok(())
    }
}

/// Events outlive their object, so one that is gone is an error only if it has none.
async fn scope_of(session: &Session, named: &Named<'_>) -> anyhow::Result<Scope> {
    let name = named.name.to_owned();
    let scope = match (named.find(session).await?, &named.kind) {
        (Some(Subject::Fleet(_)), _) => return Ok(fleet_scope(&name, &autoscalers_of(session, &name).await?)),
        (Some(Subject::Server(_)), _) => return Ok(Scope::Server(name)),
        (Some(Subject::Ended(record)), _) => return Ok(Scope::Server(record.spec.server)),
        (Some(Subject::Autoscaler(_)), _) => return Ok(Scope::Autoscaler(name)),
        (None, Some(kind)) if *kind == FLEET => fleet_scope(&name, &[]),
        (None, Some(kind)) if *kind == AUTOSCALER => Scope::Autoscaler(name),
        (None, Some(_)) => Scope::Server(name),
        (None, None) => Scope::Name(name),
    };
    // A name that no object can have makes no selector either.
    match none_on(400, read(session, &scope).await)?.unwrap_or_default().is_empty() {
        true => Err(named.missing(session).await),
        false => Ok(scope),
    }
}

/// There are none for a user who may not list them.
pub(crate) async fn autoscalers_of(session: &Session, fleet: &str) -> anyhow::Result<Vec<FleetAutoscaler>> {
    Ok(none_on(403, list_autoscalers_of(session, fleet).await)?.unwrap_or_default())
}

pub(crate) async fn list_autoscalers_of(session: &Session, fleet: &str) -> anyhow::Result<Vec<FleetAutoscaler>> {
    let mut autoscalers: Vec<FleetAutoscaler> = session.all(&AUTOSCALER, &[]).await?;
    autoscalers.retain(|autoscaler| autoscaler.spec.fleet_name == fleet);
    Ok(autoscalers)
}

pub(crate) fn fleet_scope(name: &str, autoscalers: &[FleetAutoscaler]) -> Scope {
    Scope::Fleet { name: name.into(), autoscalers: autoscalers.iter().map(ResourceExt::name_any).collect() }
}

/// Oldest first.
async fn read(session: &Session, scope: &Scope) -> anyhow::Result<Vec<Event>> {
    let selector = scope.field_selector().unwrap_or_default();
    in_scope(scope, session.all(&EVENT, &[("fieldSelector", &selector)]).await?)
}

/// For a Fleet, only its own, its autoscalers' and the warnings, since each server has a dozen that would bury them.
pub(crate) async fn read_notable(session: &Session, scope: &Scope) -> anyhow::Result<Vec<Event>> {
    let Scope::Fleet { name, .. } = scope else { return read(session, scope).await };
    let mut objects: Vec<Value> = session.all(&EVENT, &[("fieldSelector", "type=Warning")]).await?;
    let own = format!("involvedObject.kind=Fleet,involvedObject.name={name}");
    for selector in [own.as_str(), "involvedObject.kind=FleetAutoscaler"] {
        let listed: Vec<Value> = session.all(&EVENT, &[("fieldSelector", selector)]).await?;
        objects.extend(listed.into_iter().filter(|event| event["type"] != "Warning"));
    }
    in_scope(scope, objects)
}

fn in_scope(scope: &Scope, objects: Vec<Value>) -> anyhow::Result<Vec<Event>> {
    let mut events = objects.into_iter().map(decode).collect::<anyhow::Result<Vec<Event>>>()?;
    events.retain(|event| scope.includes(event));
    events.iter_mut().for_each(|event| event.metadata.managed_fields = None);
    sort_by_time(&mut events);
    Ok(events)
}

pub(crate) fn is_warning(event: &Event) -> bool {
    event.type_.as_deref() == Some("Warning")
}

pub(crate) fn table(events: &[Event], platform: Platform, now: Timestamp) -> Vec<Vec<Cell>> {
    let row = |event: &Event| {
        let age = last_seen(event).map(|time| since(time, now)).unwrap_or_default();
        let count = event.series.as_ref().and_then(|series| series.count).or(event.count).filter(|count| *count > 1);
        let object = match subject_of(event) {
            ["Pod", name] if platform == Platform::Machine => format!("game/{name}"),
            [kind, name] => format!("{}/{name}", kind.to_lowercase()),
        };
        vec![
            cell(age + &count.map(|count| format!("(x{count})")).unwrap_or_default()),
            Cell::toned(
                event.type_.as_deref().unwrap_or_default(),
                if is_warning(event) { Tone::Bad } else { Tone::Plain },
            ),
            cell(event.reason.as_deref().unwrap_or_default()),
            cell(object),
            cell(platform.reword(event.message.as_deref().unwrap_or_default().trim())),
        ]
    };
    with_header(&COLUMNS, events.iter().map(row))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_of_both_apis_come_in_the_order_in_which_they_were_last_seen() {
        let event = |version: &str, mut fields: Value| {
            fields["metadata"] = json!({"resourceVersion": version});
            fields["involvedObject"] = json!({"kind": "Pod", "name": "a"});
            fields["reason"] = version.into();
            fields
        };
        let series = json!({"count": 4, "lastObservedTime": "2030-01-01T00:00:50.000000Z"});
        let objects = vec![
            event("1", json!({"eventTime": "2030-01-01T00:00:00.000000Z", "series": series})),
            event("3", json!({"lastTimestamp": "2030-01-01T00:00:10Z", "count": 1, "message": "\x1b"})),
            event("2", json!({"eventTime": "2030-01-01T00:00:10.900000Z"})),
        ];
        let rows =
            table(&in_scope(&Scope::All, objects).unwrap(), Platform::Cluster, "2030-01-01T00:01:00Z".parse().unwrap());
        let text = Table::default().render(&rows[1..]);
        let lines = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
        assert_eq!(lines, ["49s - 2 pod/a -", r"50s - 3 pod/a \u{1b}", "10s(x4) - 1 pod/a -"]);
    }
}
