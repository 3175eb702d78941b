//! What a plug-in may use, and the account of what it has used.

use std::time::{Duration, Instant};

use wasmi::ResourceLimiter;
use wasmi::errors::{LimiterError, MemoryError, TableError};

use crate::Error;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Wall-clock time for each call, and separately for each start-up.
    pub time: Duration,
    /// Bytes for linear memories, tables, Extism's blocks and variables together. The module's
    /// code and the call stack come on top.
    pub memory: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    start: Instant,
    limit: Duration,
}

impl Deadline {
    pub(crate) fn after(limit: Duration) -> Self {
        Self { start: Instant::now(), limit }
    }

    pub(crate) fn check(self) -> Result<(), Error> {
        self.check_after(Duration::ZERO)
    }

    /// Fails if the deadline would pass during `wait`.
    pub(crate) fn check_after(self, wait: Duration) -> Result<(), Error> {
        if self.start.elapsed().saturating_add(wait) < self.limit { Ok(()) } else { Err(Error::TimeLimit(self.limit)) }
    }
}

/// Charged for each block and variable, so that many tiny ones cannot outgrow the limit.
pub(crate) const ENTRY_OVERHEAD: usize = 128;
const TABLE_ELEMENT_BYTES: usize = 8;
const MAX_MEMORIES: usize = 16;
const MAX_TABLES: usize = 128;

pub(crate) struct MemoryBudget {
    limit: usize,
    used: usize,
    /// The interpreter may yet fail the growth that it last asked for, and ask again.
    last_growth: usize,
    exceeded: bool,
}

impl MemoryBudget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, used: 0, last_growth: 0, exceeded: false }
    }

    pub(crate) fn charge(&mut self, bytes: usize) -> Result<(), Error> {
        self.exceeded |= bytes > self.limit - self.used;
        self.check()?;
        self.used += bytes;
        Ok(())
    }

    pub(crate) fn refund(&mut self, bytes: usize) {
        self.used -= bytes;
    }

    /// Fails once a charge has been refused.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.exceeded { Err(Error::MemoryLimit(self.limit)) } else { Ok(()) }
    }

    /// A refusal traps. Told merely that growth failed, a guest would crash without naming the limit.
    fn grow(&mut self, bytes: usize) -> Result<bool, LimiterError> {
        self.charge(bytes).map_err(|_| LimiterError::ResourceLimiterDeniedAllocation)?;
        self.last_growth = bytes;
        Ok(true)
    }

    fn undo_growth(&mut self) -> Result<(), LimiterError> {
        self.used -= std::mem::take(&mut self.last_growth);
        Ok(())
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool, LimiterError> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.grow(desired.saturating_sub(current))
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> Result<bool, LimiterError> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.grow(desired.saturating_sub(current).saturating_mul(TABLE_ELEMENT_BYTES))
    }

    fn memory_grow_failed(&mut self, _: &MemoryError) -> Result<(), LimiterError> {
        self.undo_growth()
    }

    fn table_grow_failed(&mut self, _: &TableError) -> Result<(), LimiterError> {
        self.undo_growth()
    }

    fn instances(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
