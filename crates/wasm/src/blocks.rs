//! Extism's blocks: buffers outside the guest's memory, through which all data passes.
//!
//! A block's handle is its first address, and guests add offsets to it. The handle 0 means "none",
//! and stands for every empty block.

use std::{collections::BTreeMap, ops::Range};

use crate::Error;
use crate::limits::{ENTRY_OVERHEAD, MemoryBudget};

#[derive(Default)]
pub(crate) struct Blocks {
    by_handle: BTreeMap<u64, Vec<u8>>,
    /// Addresses are not reused within a call, so a stale handle never reaches another block.
    last_address: u64,
}

/// A run of bytes within one block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Span {
    pub(crate) address: u64,
    pub(crate) length: u64,
}

impl Blocks {
    pub(crate) fn allocate(&mut self, length: u64, budget: &mut MemoryBudget) -> Result<u64, Error> {
        if length == 0 {
            return Ok(0);
        }
        let size = usize::try_from(length).unwrap_or(usize::MAX);
        budget.charge(size.saturating_add(ENTRY_OVERHEAD))?;
        let mut block = Vec::new();
        block.try_reserve_exact(size).map_err(|error| Error::Trap(error.to_string()))?;
        block.resize(size, 0);

        let handle = self.last_address + 8;
        self.last_address = handle + length.next_multiple_of(8);
        self.by_handle.insert(handle, block);
        Ok(handle)
    }

    pub(crate) fn insert(&mut self, bytes: &[u8], budget: &mut MemoryBudget) -> Result<u64, Error> {
        let handle = self.allocate(bytes.len() as u64, budget)?;
        self.write(handle, bytes)?;
        Ok(handle)
    }

    pub(crate) fn free(&mut self, handle: u64, budget: &mut MemoryBudget) {
        if let Some(block) = self.by_handle.remove(&handle) {
            budget.refund(block.len() + ENTRY_OVERHEAD);
        }
    }

    pub(crate) fn free_all(&mut self, budget: &mut MemoryBudget) {
        budget.refund(std::mem::take(self).by_handle.values().map(|block| block.len() + ENTRY_OVERHEAD).sum());
    }

    /// The whole block, or nothing if there is no such handle.
    pub(crate) fn get(&self, handle: u64) -> &[u8] {
        self.by_handle.get(&handle).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn read(&self, span: Span) -> Result<&[u8], Error> {
        if span.length == 0 {
            return Ok(&[]);
        }
        let nearest = self.by_handle.range(..=span.address).next_back();
        nearest.and_then(|(&handle, block)| block.get(span.within(handle)?)).ok_or_else(|| span.out_of_bounds())
    }

    /// Reads a little-endian number of at most eight bytes.
    pub(crate) fn read_number(&self, span: Span) -> Result<u64, Error> {
        Ok(self.read(span)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub(crate) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        if bytes.is_empty() {
            return Ok(());
        }
        let span = Span { address, length: bytes.len() as u64 };
        let nearest = self.by_handle.range_mut(..=address).next_back();
        let target = nearest.and_then(|(&handle, block)| block.get_mut(span.within(handle)?));
        target.ok_or_else(|| span.out_of_bounds())?.copy_from_slice(bytes);
        Ok(())
    }
}

impl Span {
    pub(crate) fn within(self, handle: u64) -> Option<Range<usize>> {
        let start = usize::try_from(self.address.checked_sub(handle)?).ok()?;
        Some(start..start.checked_add(usize::try_from(self.length).ok()?)?)
    }

    fn out_of_bounds(self) -> Error {
        Error::Trap(format!("no Extism block holds {} bytes at address {}", self.length, self.address))
    }
}
