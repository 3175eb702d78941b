//! The tables, and the migration from format 1 to format 2.

use rusqlite::{Connection, params};
use serde_json::Value;

use super::error::StorageError;
use crate::store::{Change, Key, Object};

/// The format of a new database, until a [`Migration`] has been applied to it.
const FIRST_FORMAT: i64 = 1;
/// It has the same tables, and every object from before has been through a [`Migration`].
pub(super) const LATEST_FORMAT: i64 = 2;

/// Takes an object from format 1 to format 2. It must give the same result each time it is run.
pub(super) type Migration = fn(&mut Value);

pub(super) const CREATE_TABLES: &str = "
    CREATE TABLE objects (
        resource  TEXT NOT NULL,
        namespace TEXT NOT NULL,
        name      TEXT NOT NULL,
        version   INTEGER NOT NULL,
        checksum  INTEGER NOT NULL,
        json      BLOB NOT NULL,
        PRIMARY KEY (resource, namespace, name)
    ) STRICT;
    CREATE TABLE head (line TEXT NOT NULL) STRICT;
    INSERT INTO head VALUES ('');";

/// Events take versions but stay off disk, so this many may be shown beyond the stored one.
pub(super) const VERSION_BLOCK: u64 = 10_000;

const PUT: &str = "
    INSERT INTO objects VALUES (?1, ?2, ?3, ?4, ?5, ?6)
    ON CONFLICT DO UPDATE SET version = ?4, checksum = ?5, json = ?6";
const REMOVE: &str = "DELETE FROM objects WHERE resource = ?1 AND namespace = ?2 AND name = ?3";

/// Names one state of one database. Every commit rewrites it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Head {
    pub(super) id: u64,
    pub(super) version: u64,
    /// The sum of the objects' versions. It reveals a row that is missing or out of date, which no row's checksum can.
    pub(super) sum: u64,
}

impl Head {
    pub(super) fn new(version: u64) -> Self {
        Self { id: fastrand::u64(..), version, sum: 0 }
    }

    /// Always of one length, so that one line can overwrite another.
    pub(super) fn to_line(self) -> String {
        let fields = format!("{:016x} {:016x} {:016x}", self.id, self.version, self.sum);
        format!("{fields} {:08x}", crc32fast::hash(fields.as_bytes()))
    }

    pub(super) fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split(' ').map(|field| u64::from_str_radix(field, 16).ok());
        let head = Self { id: fields.next()??, version: fields.next()??, sum: fields.next()?? };
        (head.to_line() == line).then_some(head)
    }
}

#[derive(Clone)]
pub(super) struct Snapshot {
    pub(super) format: i64,
    pub(super) head: Head,
    pub(super) objects: Vec<Object>,
}

impl Snapshot {
    pub(super) fn empty() -> Self {
        Self { format: FIRST_FORMAT, head: Head::new(0), objects: Vec::new() }
    }

    /// An object that changes gets a version that was never shown, so that no client writes its old copy back.
    pub(super) fn migrate(&mut self, migration: Migration) -> Result<(), StorageError> {
        self.objects.sort_by(|a, b| a.key.cmp(&b.key));
        let mut version = self.head.version + VERSION_BLOCK;
        for object in &mut self.objects {
            let mut value = object.value();
            migration(&mut value);
            if value != object.value() {
                version += 1;
                let encoded = Object::encode(object.key.clone(), value, version);
                *object = encoded.map_err(|error| StorageError::damaged(&error.message))?;
                self.head.version = version;
            }
        }
        self.head.sum = sum_of_versions(&self.objects);
        self.format = LATEST_FORMAT;
        Ok(())
    }
}

fn sum_of_versions(objects: &[Object]) -> u64 {
    objects.iter().fold(0, |sum, object| object.version.wrapping_add(sum))
}

pub(super) fn number(connection: &Connection) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Returns the head that follows `head`.
pub(super) fn commit(
    connection: &mut Connection,
    head: Head,
    changes: &[&Change],
    version: u64,
) -> rusqlite::Result<Head> {
    let transaction = connection.transaction()?;
    let mut head = Head { version, ..head };
    for change in changes {
        head.sum = head.sum.wrapping_sub(change.previous.as_ref().map_or(0, |previous| previous.version));
        match change.current() {
            Some(object) => put(&transaction, object, &mut head)?,
            None => {
                let Key { resource, namespace, name } = &change.object.key;
                transaction.prepare_cached(REMOVE)?.execute(params![resource, namespace, name])?;
            }
        }
    }
    put_head(&transaction, head)?;
    transaction.commit().map(|()| head)
}

/// Writes the objects and the format's number, all or none. The tables must hold no other objects.
pub(super) fn store(connection: &mut Connection, snapshot: &Snapshot) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    let mut head = Head { sum: 0, ..snapshot.head };
    snapshot.objects.iter().try_for_each(|object| put(&transaction, object, &mut head))?;
    put_head(&transaction, head)?;
    transaction.pragma_update(None, "user_version", snapshot.format)?;
    transaction.commit()
}

fn put(connection: &Connection, object: &Object, head: &mut Head) -> rusqlite::Result<()> {
    let Object { key, version, json, .. } = object;
    let row =
        params![key.resource, key.namespace, key.name, version.cast_signed(), checksum(key, *version, json), &json[..]];
    head.sum = head.sum.wrapping_add(*version);
    connection.prepare_cached(PUT)?.execute(row).map(drop)
}

fn put_head(connection: &Connection, head: Head) -> rusqlite::Result<()> {
    connection.prepare_cached("UPDATE head SET line = ?1")?.execute([head.to_line()]).map(drop)
}

/// Reads one state of the tables, and checks every row.
pub(super) fn load(connection: &mut Connection) -> Result<Snapshot, StorageError> {
    let transaction = connection.transaction()?;
    let line: String = transaction.query_row("SELECT line FROM head", [], |row| row.get(0))?;
    let head = Head::parse(&line).ok_or_else(|| StorageError::damaged("its head does not match its checksum"))?;

    let mut select = transaction.prepare("SELECT resource, namespace, name, version, checksum, json FROM objects")?;
    let mut rows = select.query([])?;
    let mut objects = Vec::new();
    while let Some(row) = rows.next()? {
        let key = Key { resource: row.get(0)?, namespace: row.get(1)?, name: row.get(2)? };
        let (version, json): (_, Vec<u8>) = (row.get::<_, i64>(3)?.cast_unsigned(), row.get(5)?);
        let place = format!("{} {}/{}", key.resource, key.namespace, key.name);
        if row.get::<_, u32>(4)? != checksum(&key, version, &json) {
            return Err(StorageError::damaged(format!("{place} does not match its checksum")));
        }
        objects.push(Object::decode(key, json, version).map_err(|e| StorageError::damaged(format!("{place}: {e}")))?);
    }
    if sum_of_versions(&objects) != head.sum {
        return Err(StorageError::damaged("some of its objects are missing or out of date"));
    }
    Ok(Snapshot { format: number(&transaction)?, head, objects })
}

fn checksum(Key { resource, namespace, name }: &Key, version: u64, json: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(format!("{resource}/{namespace}/{name}/{version}/").as_bytes());
    hasher.update(json);
    hasher.finalize()
}
