//! `regatta logs`.

pub(crate) mod kept;

use std::{
    cmp::Reverse,
    io::{self, IsTerminal},
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{anyhow, ensure};
use clap::Args;
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, future::join_all};
use kube::ResourceExt;
use regatta_api::{
    GameServer, GameServerRecord,
    GameServerState::{Allocated, Ready, Reserved},
};
use tokio::time::sleep;

use crate::{
    Target,
    kinds::{FLEET, POD, RECORD, SERVER},
    output::{counted, emit, note, say, warn},
    records,
    session::{ApiError, Query, Session, decode, with_query},
    subject::Named,
};

const MAX_SERVERS: usize = 10;
/// A longer line comes in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// A game can be Ready before the kubelet has noticed that it runs, and until then its log is refused.
const KUBELET_LAG: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct Options {
    /// A server, which may have ended, or a Fleet: NAME, server/NAME or fleet/NAME
    #[arg(value_name = "NAME", required = true, num_args = 1..=2)]
    words: Vec<String>,

    /// Go on printing until the games end
    #[arg(short, long)]
    follow: bool,

    /// Start this many lines before the end
    #[arg(long, value_name = "N")]
    tail: Option<u32>,

    /// Another container than the game's, such as agones-gameserver-sidecar
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,

    /// Put the time before each line
    #[arg(long)]
    timestamps: bool,

    #[command(flatten)]
    target: Target,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Named { kind, name } = Named::parse(&self.words, &[FLEET, SERVER, RECORD], "one server or one Fleet")?;
        let session = self.target.connect()?;
        let exists = async |kind| anyhow::Ok(session.find(&session.path(&kind, name)?).await?.is_some());
        let kind = match kind {
            Some(kind) => kind,
            None if !exists(SERVER).await? && exists(FLEET).await? => FLEET,
            None => SERVER,
        };
        if kind == FLEET {
            return self.print_fleet(&session, name).await;
        }
        let Some(object) = session.find(&session.path(&kind, name)?).await? else {
            return match records::latest_of_server(&session, name).await {
                Ok(Some(record)) => self.print_kept(&session, &record, "").await,
                Ok(None) => Err(records::unrecorded(&session, name).await),
                Err(error) => Err(records::unreadable(&session, name, error)),
            };
        };
        match kind == RECORD {
            true => self.print_kept(&session, &decode(object)?, "").await,
            false => self.print_server(&session, &decode(object)?, "").await,
        }
    }

    async fn print_fleet(&self, session: &Session, name: &str) -> anyhow::Result<()> {
        session.fleet(name).await?;
        let mut servers: Vec<GameServer> = session.of_fleet(&SERVER, name).await?;
        servers.retain(|server| server.node_name().is_some());
        if servers.is_empty() {
            return Err(anyhow!("Fleet {name:?} has no server that runs; {}", next_step(session, name).await));
        }
        if servers.len() > MAX_SERVERS {
            note(format_args!("Showing the newest {MAX_SERVERS} of {} servers.", servers.len()));
        }
        servers.sort_by_key(|server| Reverse(server.metadata.creation_timestamp.clone()));
        servers.truncate(MAX_SERVERS);
        let print =
            async |server: &GameServer| self.print_server(session, server, &format!("[{}] ", server.name_any())).await;
        let failures: Vec<_> = join_all(servers.iter().map(print)).await.into_iter().filter_map(Result::err).collect();
        failures.iter().for_each(|error| warn(format_args!("{error:#}")));
        if failures.len() == servers.len() {
            return Err(anyhow!("no server of Fleet {name:?} has a log; {}", next_step(session, name).await));
        }
        Ok(())
    }

    async fn print_server(&self, session: &Session, server: &GameServer, prefix: &str) -> anyhow::Result<()> {
        let error = match open(session, server, self.container.as_deref(), &borrowed(&self.query())).await {
            Ok(log) => return print(session, log, prefix).await,
            Err(error) => error,
        };
        // A server can outlast its Pod. With no record of that, the first error is the one to report.
        match records::latest_of_server(session, &server.name_any()).await {
            Ok(Some(record)) if server.uid().as_ref() == Some(&record.spec.server_uid) => {
                self.print_kept(session, &record, prefix).await
            }
            _ => Err(error),
        }
    }

    async fn print_kept(&self, session: &Session, record: &GameServerRecord, prefix: &str) -> anyhow::Result<()> {
        let (server, container) = (&record.spec.server, self.container.as_deref());
        let ending = format!("{server} {}", records::ending(record));
        if session.is_standalone().await? {
            let log = kept::open_whole(session, record, container, &borrowed(&self.query())).await?;
            note(format_args!("{ending}."));
            return print(session, log, prefix).await;
        }
        let tail = kept::read_tail(session, record, container).await?;
        let lines = Vec::from_iter(tail.split_inclusive(|byte| *byte == b'\n'));
        let kept = counted(u32::try_from(lines.len())?, "line");
        note(format_args!("{ending}. A cluster keeps only the tail of its log: the last {kept}."));
        if self.timestamps {
            warn("the times of those lines are not kept");
        }
        let first = self.tail.map_or(0, |wanted| lines.len().saturating_sub(wanted as usize));
        print(session, lines[first..].concat().as_slice(), prefix).await
    }

    fn query(&self) -> [(&'static str, String); 3] {
        let tail = self.tail.map(|lines| lines.to_string()).unwrap_or_default();
        [("follow", self.follow.to_string()), ("timestamps", self.timestamps.to_string()), ("tailLines", tail)]
    }
}

fn borrowed<'a>(query: &'a [(&'static str, String)]) -> Vec<(&'static str, &'a str)> {
    query.iter().map(|(name, value)| (*name, value.as_str())).collect()
}

/// For a Fleet that has no log to show.
async fn next_step(session: &Session, fleet: &str) -> String {
    match records::latest_crash(session, fleet).await {
        Ok(Some(crash)) => {
            format!("`regatta logs {}` shows the latest crash, which {}", crash.spec.server, records::ending(&crash))
        }
        // The records only add a hint.
        Ok(None) | Err(_) => format!("`regatta doctor {fleet}` says why"),
    }
}

async fn print(session: &Session, log: impl AsyncBufRead, prefix: &str) -> anyhow::Result<()> {
    let mut log = pin!(log);
    let is_terminal = io::stdout().is_terminal();
    loop {
        let mut line = prefix.as_bytes().to_vec();
        match log.as_mut().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
            Ok(0) => return Ok(()),
            Ok(_) => {}
            Err(error) => {
                // The stream cannot say that a token has run out or the API has gone, but a new request can.
                let cause = session.read("/version").await.err().unwrap_or(error.into());
                return Err(cause.context("the log broke off"));
            }
        }
        // Players' words end up in logs, so control codes must not reach a terminal.
        match is_terminal || !prefix.is_empty() {
            true => say(String::from_utf8_lossy(&line).trim_end().replace('\t', "    ")),
            false => emit(line),
        }
    }
}

/// The log of the game's container, unless another is named.
pub(crate) async fn open(
    session: &Session,
    server: &GameServer,
    container: Option<&str>,
    query: Query<'_>,
) -> anyhow::Result<impl AsyncBufRead + use<>> {
    let name = server.name_any();
    let container = container.or(server.spec.container.as_deref()).unwrap_or_default();
    let uri = with_query(&(session.path(&POD, &name)? + "/log"), &[query, &[("container", container)]].concat());
    let game_runs = matches!(server.state(), Ready | Reserved | Allocated);
    let deadline = Instant::now() + KUBELET_LAG;
    loop {
        let error = match session.stream(&uri).await {
            Ok(log) => return Ok(log),
            Err(error) => error,
        };
        ensure!(ApiError::code(&error) != Some(404), "{name} has no Pod, and so no log");
        if !(game_runs && error.to_string().contains("is waiting to start") && Instant::now() < deadline) {
            return Err(error.context(format!("cannot read the log of {name}")));
        }
        sleep(Duration::from_millis(200)).await;
    }
}
