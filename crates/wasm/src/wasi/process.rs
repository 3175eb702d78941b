//! Arguments and environment (both empty), random bytes and exit.

use ring::rand::{SecureRandom, SystemRandom};
use wasmi::Linker;
use wasmi::errors::LinkerError;

use super::guest::{Caller, Errno, MODULE, system_call};
use crate::Error;
use crate::host::Host;

const RANDOM_BYTES_PER_SLICE: usize = 64 << 10;

pub(super) fn define(linker: &mut Linker<Host>) -> Result<(), LinkerError> {
    for (sizes, list) in [("args_sizes_get", "args_get"), ("environ_sizes_get", "environ_get")] {
        linker.func_wrap(MODULE, sizes, empty_list_sizes)?;
        linker.func_wrap(MODULE, list, |_: u32, _: u32| 0_u32)?;
    }
    linker.func_wrap(MODULE, "random_get", random_get)?;
    linker.func_wrap(MODULE, "sched_yield", || 0_u32)?;
    linker.func_wrap(MODULE, "proc_raise", |_: u32| Errno::NotImplemented as u32)?;
    linker.func_wrap(MODULE, "proc_exit", |status: i32| Err::<(), wasmi::Error>(Error::Status(status).into()))?;
    Ok(())
}

fn empty_list_sizes(caller: Caller, count_at: u32, bytes_at: u32) -> Result<u32, wasmi::Error> {
    system_call(caller, |memory, _| {
        memory.write(count_at, &0_u32.to_le_bytes())?;
        memory.write(bytes_at, &0_u32.to_le_bytes())
    })
}

fn random_get(caller: Caller, at: u32, length: u32) -> Result<u32, wasmi::Error> {
    system_call(caller, |memory, host| {
        for slice in memory.slice_mut(at, length)?.chunks_mut(RANDOM_BYTES_PER_SLICE) {
            host.deadline.check()?;
            SystemRandom::new().fill(slice).map_err(|_| Errno::Io)?;
        }
        Ok(())
    })
}
