//! The host's side of one instance: everything that its imports read and change.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use crate::Error;
use crate::blocks::{Blocks, Span};
use crate::limits::{Deadline, ENTRY_OVERHEAD, MemoryBudget};
use crate::log::Log;

pub(crate) type Config = Arc<BTreeMap<String, String>>;

pub(crate) struct Host {
    config: Config,
    variables: BTreeMap<Vec<u8>, Vec<u8>>,
    pub(crate) blocks: Blocks,
    pub(crate) budget: MemoryBudget,
    /// The origin of the guest's monotonic clock.
    pub(crate) started: Instant,
    pub(crate) deadline: Deadline,
    pub(crate) call: Call,
}

/// What lasts for one call only.
#[derive(Default)]
pub(crate) struct Call {
    pub(crate) input: Span,
    pub(crate) output: Span,
    pub(crate) error: Option<String>,
    pub(crate) log: Log,
}

impl Host {
    pub(crate) fn new(config: Config, memory_limit: usize, deadline: Deadline) -> Self {
        Self {
            config,
            variables: BTreeMap::new(),
            blocks: Blocks::default(),
            budget: MemoryBudget::new(memory_limit),
            started: Instant::now(),
            deadline,
            call: Call::default(),
        }
    }

    pub(crate) fn begin_call(&mut self, input: &[u8], deadline: Deadline) -> Result<(), Error> {
        self.deadline = deadline;
        self.call.input = Span { address: self.blocks.insert(input, &mut self.budget)?, length: input.len() as u64 };
        Ok(())
    }

    pub(crate) fn end_call(&mut self) {
        self.call = Call::default();
        self.blocks.free_all(&mut self.budget);
    }

    pub(crate) fn read_input(&self, offset: u64, length: u64) -> Result<u64, Error> {
        if offset.saturating_add(length) > self.call.input.length {
            return Err(Error::Trap("read past the end of the input".to_owned()));
        }
        self.blocks.read_number(Span { address: self.call.input.address + offset, length })
    }

    pub(crate) fn free(&mut self, handle: u64) {
        // Some PDKs free the output as soon as they have set it.
        let holds_output = self.call.output.within(handle).is_some_and(|at| at.start < self.blocks.get(handle).len());
        if !holds_output {
            self.blocks.free(handle, &mut self.budget);
        }
    }

    pub(crate) fn config(&mut self, key: u64) -> Result<u64, Error> {
        let value = str::from_utf8(self.blocks.get(key)).ok().and_then(|key| self.config.get(key));
        value.map_or(Ok(0), |value| self.blocks.insert(value.as_bytes(), &mut self.budget))
    }

    pub(crate) fn variable(&mut self, key: u64) -> Result<u64, Error> {
        self.variables.get(self.blocks.get(key)).map_or(Ok(0), |value| self.blocks.insert(value, &mut self.budget))
    }

    /// An empty value removes the variable.
    pub(crate) fn set_variable(&mut self, key: u64, value: u64) -> Result<(), Error> {
        let key = self.blocks.get(key);
        let value = self.blocks.get(value);
        let cost = |value: &[u8]| key.len() + value.len() + ENTRY_OVERHEAD;
        if let Some(old) = self.variables.remove(key) {
            self.budget.refund(cost(&old));
        }
        if !value.is_empty() {
            self.budget.charge(cost(value))?;
            self.variables.insert(key.to_vec(), value.to_vec());
        }
        Ok(())
    }
}
