//! The floor for a durable write: one commit of SQLite, with nothing around it.

use std::time::{Duration, Instant};

use anyhow::Result;
use rusqlite::Connection;

use crate::up::Up;

/// A log that has been used is overwritten, which costs less than to make it grow. The large row uses it.
const SETUP: &str = "
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE servers (id INTEGER PRIMARY KEY, body BLOB);
    INSERT INTO servers VALUES (0, zeroblob(4000000)), (1, NULL);
    PRAGMA wal_checkpoint(RESTART);
";

pub(super) struct BareDatabase {
    connection: Connection,
    row: Vec<u8>,
}

impl BareDatabase {
    pub(super) fn beside(up: &Up, row_bytes: usize) -> Result<Self> {
        let connection = Connection::open(up.beside("bare.db"))?;
        connection.execute_batch(SETUP)?;
        Ok(Self { connection, row: vec![0; row_bytes] })
    }

    pub(super) fn time_commit(&mut self) -> Result<Duration> {
        // SQLite does not write a row that stays the same.
        fastrand::fill(&mut self.row);
        let mut update = self.connection.prepare_cached("UPDATE servers SET body = ? WHERE id = 1")?;
        let began = Instant::now();
        update.execute([&self.row])?;
        Ok(began.elapsed())
    }
}
