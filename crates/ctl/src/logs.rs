//! `regatta logs`.

use std::{
    cmp::Reverse,
    io::{self, IsTerminal},
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::ensure;
use clap::Args;
use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, future::join_all};
use kube::ResourceExt;
use regatta_api::{
    GameServer,
    GameServerState::{Allocated, Ready, Reserved},
};
use tokio::time::sleep;

use crate::{
    Target,
    kinds::{self, FLEET, POD, SERVER},
    output::{emit, note, say, warn},
    session::{ApiError, Query, Session, decode, with_query},
};

const MAX_SERVERS: usize = 10;
/// A longer line comes in pieces.
const MAX_LINE_BYTES: u64 = 1 << 20;
/// A game can be Ready before the kubelet has noticed that it runs, and until then its log is refused.
const KUBELET_LAG: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct Options {
    /// A server or a Fleet: NAME, server/NAME or fleet/NAME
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
        let session = self.target.connect()?;
        let (is_fleet, name) = match self.words.as_slice() {
            [name] if !name.contains('/') => {
                let exists = async |kind| anyhow::Ok(session.find(&session.path(&kind, name)?).await?.is_some());
                (!exists(SERVER).await? && exists(FLEET).await?, name.as_str())
            }
            words => match kinds::objects(words)? {
                (kind, names) if [FLEET, SERVER].contains(&kind) && names.len() == 1 => (kind == FLEET, names[0]),
                _ => anyhow::bail!("expected one server or one Fleet, but got {:?}", words.join(" ")),
            },
        };
        if is_fleet {
            return self.print_fleet(&session, name).await;
        }
        self.print(&session, &decode(session.get(&SERVER, name).await?)?, "").await
    }

    async fn print_fleet(&self, session: &Session, name: &str) -> anyhow::Result<()> {
        session.fleet(name).await?;
        let mut servers: Vec<GameServer> = session.of_fleet(&SERVER, name).await?;
        servers.retain(|server| server.node_name().is_some());
        ensure!(!servers.is_empty(), "Fleet {name:?} has no server that runs; `regatta doctor {name}` says why");
        if servers.len() > MAX_SERVERS {
            note(format_args!("Showing the newest {MAX_SERVERS} of {} servers.", servers.len()));
        }
        servers.sort_by_key(|server| Reverse(server.metadata.creation_timestamp.clone()));
        servers.truncate(MAX_SERVERS);
        let print = async |server: &GameServer| self.print(session, server, &format!("[{}] ", server.name_any())).await;
        let failures: Vec<_> = join_all(servers.iter().map(print)).await.into_iter().filter_map(Result::err).collect();
        failures.iter().for_each(|error| warn(format_args!("{error:#}")));
        ensure!(failures.len() < servers.len(), "no server of Fleet {name:?} has a log");
        Ok(())
    }

    async fn print(&self, session: &Session, server: &GameServer, prefix: &str) -> anyhow::Result<()> {
        let follow = self.follow.to_string();
        let timestamps = self.timestamps.to_string();
        let tail = self.tail.map(|lines| lines.to_string()).unwrap_or_default();
        let query = [("follow", follow.as_str()), ("timestamps", &timestamps), ("tailLines", &tail)];
        let mut log = pin!(open(session, server, self.container.as_deref(), &query).await?);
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
