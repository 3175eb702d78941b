//! Arguments and environment (both empty), and random bytes.

use ring::rand::{SecureRandom, SystemRandom};

use super::guest::{Caller, Errno, SyscallResult, system_call};

const RANDOM_BYTES_PER_SLICE: usize = 64 << 10;

pub(super) fn empty_list_sizes(caller: Caller, count_at: u32, bytes_at: u32) -> SyscallResult {
    system_call(caller, |memory, _| {
        memory.write(count_at, &0_u32.to_le_bytes())?;
        memory.write(bytes_at, &0_u32.to_le_bytes())
    })
}

pub(super) fn random_get(caller: Caller, at: u32, length: u32) -> SyscallResult {
    system_call(caller, |memory, host| {
        for slice in memory.slice_mut(at, length)?.chunks_mut(RANDOM_BYTES_PER_SLICE) {
            host.deadline.check()?;
            SystemRandom::new().fill(slice).map_err(|_| Errno::Io)?;
        }
        Ok(())
    })
}
