//! Tokens with a name, a role and a lifetime, which the administrator makes and revokes.

use std::{collections::BTreeMap, fmt, io, sync::Arc, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use regatta_conventions::names::check_dns_label;
use ring::digest::{SHA256, digest};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    access::Access,
    records::{Record, Records},
    role::Role,
    tokens::{Claims, NamedClaims, Tokens},
};
use crate::{
    StartError,
    data_dir::{DataDir, file_error, is_disk_full},
    status_error::{self, ApiResult, StatusError},
};

const MAX_DAYS: u64 = 3650;
const MAX_LIFETIME: Duration = Duration::from_hours(24 * MAX_DAYS);
/// Timers do not follow the wall clock, which may be set forward.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct NamedToken {
    record: Record,
    role: Role,
    revoked: CancellationToken,
}

impl NamedToken {
    pub(super) fn check(&self, access: &Access) -> ApiResult<()> {
        if self.role.allows(access) { Ok(()) } else { Err(access.forbidden_to(self)) }
    }

    /// Waits until the token expires or is revoked, and says which.
    pub(crate) async fn invalidated(self: Arc<Self>) -> StatusError {
        let Record { name, expires, .. } = &self.record;
        while let Ok(left) = Duration::try_from(expires.duration_since(Timestamp::now())) {
            if tokio::time::timeout(left.min(CLOCK_CHECK_INTERVAL), self.revoked.cancelled()).await.is_ok() {
                return revoked(name);
            }
        }
        expired(name, *expires)
    }
}

impl fmt::Display for NamedToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the token {:?} with the role {:?}", self.record.name, self.record.role)
    }
}

pub(crate) struct NamedTokens {
    signer: Tokens,
    roles: Vec<Role>,
    by_name: RwLock<BTreeMap<String, Arc<NamedToken>>>,
    /// Held throughout a change, so that requests never wait for the disk. `None` with no data folder.
    records: Mutex<Option<Records>>,
}

impl NamedTokens {
    pub(crate) fn load(folder: Option<&DataDir>, signer: Tokens, roles: Vec<Role>) -> Result<Self, StartError> {
        let records = folder.map(|folder| Records::new(folder.path()));
        let stored = match &records {
            Some(records) => records.load().map_err(file_error(&records.folder()))?,
            None => Vec::new(),
        };
        let key_id = signer.key_id();
        let tokens = Self { signer, roles, by_name: RwLock::default(), records: Mutex::new(records) };
        // A new key has revoked all tokens.
        for record in stored.into_iter().filter(|record| record.key_id == key_id) {
            tokens.insert(record);
        }
        Ok(tokens)
    }

    /// `claims` are those of `token`, whose signature has been checked.
    pub(crate) fn find(&self, token: &str, claims: &NamedClaims, now: Timestamp) -> ApiResult<Arc<NamedToken>> {
        if claims.expires <= now {
            return Err(expired(&claims.name, claims.expires));
        }
        let found = self.by_name.read().get(&claims.name).cloned();
        found.filter(|found| found.record.digest == digest_of(token)).ok_or_else(|| revoked(&claims.name))
    }

    /// Those that are valid, by name.
    pub(crate) fn list(&self, now: Timestamp) -> Vec<Record> {
        let by_name = self.by_name.read();
        by_name.values().map(|token| &token.record).filter(|record| record.expires > now).cloned().collect()
    }

    /// Gives the token, which is kept nowhere. It blocks on the disk.
    pub(crate) fn create(&self, name: &str, role: &str, ttl: Duration, now: Timestamp) -> ApiResult<(String, Record)> {
        self.validate(name, role, ttl).map_err(status_error::unprocessable)?;
        let records = self.records.lock();
        let lapsed = Vec::from_iter(self.by_name.read().values().filter(|it| it.record.expires <= now).cloned());
        for token in lapsed {
            self.remove(records.as_ref(), &token.record.name).map_err(storage_error)?;
        }
        if self.by_name.read().contains_key(name) {
            let message = format!("the token {name:?} already exists; revoke it first, or choose another name");
            return Err(status_error::new(409, "AlreadyExists", message));
        }

        let expires = now.checked_add(ttl).map_err(status_error::internal)?;
        let token = self.signer.sign(&Claims::Named(NamedClaims {
            name: name.into(),
            expires,
            nonce: Uuid::new_v4().simple().to_string(),
        }));
        let record = Record {
            name: name.into(),
            role: role.into(),
            created: now,
            expires,
            digest: digest_of(&token),
            key_id: self.signer.key_id(),
        };
        records.as_ref().map_or(Ok(()), |records| records.save(&record)).map_err(storage_error)?;
        self.insert(record.clone());
        Ok((token, record))
    }

    /// It blocks on the disk.
    pub(crate) fn revoke(&self, name: &str) -> ApiResult<Record> {
        let records = self.records.lock();
        let token = self.by_name.read().get(name).cloned();
        let token = token.ok_or_else(|| status_error::new(404, "NotFound", format!("there is no token {name:?}")))?;
        self.remove(records.as_ref(), name).map_err(storage_error)?;
        token.revoked.cancel();
        Ok(token.record.clone())
    }

    fn validate(&self, name: &str, role: &str, ttl: Duration) -> Result<(), String> {
        check_dns_label(name).map_err(|rule| format!("{name:?} cannot be a token's name: {rule}"))?;
        let roles = Vec::from_iter(self.roles.iter().map(|role| role.name));
        if !roles.contains(&role) {
            return Err(format!("there is no role {role:?}; the roles are: {}", roles.join(", ")));
        }
        if ttl.is_zero() || ttl > MAX_LIFETIME {
            return Err(format!("a token's lifetime must be from 1 second to {MAX_DAYS} days"));
        }
        Ok(())
    }

    fn insert(&self, record: Record) {
        let role = self.roles.iter().find(|role| role.name == record.role);
        // A role that is no longer defined allows nothing.
        let role = role.cloned().unwrap_or_else(|| Role::new(""));
        let token = Arc::new(NamedToken { record, role, revoked: CancellationToken::new() });
        self.by_name.write().insert(token.record.name.clone(), token);
    }

    fn remove(&self, records: Option<&Records>, name: &str) -> io::Result<()> {
        records.map_or(Ok(()), |records| records.remove(name))?;
        self.by_name.write().remove(name);
        Ok(())
    }
}

fn digest_of(token: &str) -> String {
    BASE64.encode(digest(&SHA256, token.as_bytes()))
}

fn expired(name: &str, expires: Timestamp) -> StatusError {
    status_error::unauthorized(format!("the token {name:?} expired at {expires:.0}"))
}

fn revoked(name: &str) -> StatusError {
    status_error::unauthorized(format!("the token {name:?} was revoked"))
}

fn storage_error(error: io::Error) -> StatusError {
    match is_disk_full(&error) {
        true => status_error::insufficient_storage(format!("the disk is full, so no token was made: {error}")),
        false => status_error::internal(format!("cannot change the folder of tokens: {error}")),
    }
}
