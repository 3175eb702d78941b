//! The log of a server that has ended: the whole of it on one machine, and the end of a crashed game's on a cluster.

use anyhow::{Context, ensure};
use futures::{AsyncBufRead, AsyncReadExt};
use kube::ResourceExt;
use regatta_api::{GameServerRecord, record::log_path};

use crate::{
    kinds::POD,
    records,
    session::{Query, Session, none_on, with_query},
};

/// `query` is that of `pods/log`.
pub(crate) async fn open_whole(
    session: &Session,
    record: &GameServerRecord,
    container: Option<&str>,
    query: Query<'_>,
) -> anyhow::Result<impl AsyncBufRead + use<>> {
    let server = &record.spec.server;
    let container = container.or(record.spec.container.as_deref()).unwrap_or_default();
    let name = record.name_any();
    let query = [query, &[("container", container), ("kept", &name)]].concat();
    let log = none_on(404, session.stream(&with_query(&(session.path(&POD, server)? + "/log"), &query)).await);
    log.with_context(|| format!("cannot read the log of {server}"))?
        .with_context(|| not_kept(record, "its game never started, or the log has made room for others"))
}

pub(crate) async fn read_tail(
    session: &Session,
    record: &GameServerRecord,
    container: Option<&str>,
) -> anyhow::Result<Vec<u8>> {
    let server = &record.spec.server;
    let is_game = container.is_none() || container == record.spec.container.as_deref();
    ensure!(is_game, "{server} {}, and a cluster keeps only the log of the game's container", records::ending(record));
    let why_not = match record.spec.reason.is_fault_of_build() {
        true => "its game never started, or its node did not answer in time",
        false => "a cluster keeps only those of games that crashed",
    };
    let log = none_on(404, session.stream(&log_path(&session.namespace, &record.name_any())).await);
    let log = log.with_context(|| format!("cannot read the log of {server}"))?;
    let mut tail = Vec::new();
    Box::pin(log.with_context(|| not_kept(record, why_not))?).read_to_end(&mut tail).await?;
    Ok(tail)
}

fn not_kept(record: &GameServerRecord, why: &str) -> String {
    let (server, cause) = (&record.spec.server, &record.spec.cause);
    format!("{server} {}, and its log is not kept: {why}. Its record says: {cause}", records::ending(record))
}
