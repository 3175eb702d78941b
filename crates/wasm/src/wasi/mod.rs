//! WASI preview 1 for a guest with no files, network, arguments or environment.

mod guest;
mod process;
mod refused;
mod stdio;
mod time;

use wasmi::{Linker, errors::LinkerError};

use self::guest::{Errno, MODULE};
use crate::{Error, host::Host};

pub(crate) fn define(linker: &mut Linker<Host>) -> Result<(), LinkerError> {
    for (sizes, list) in [("args_sizes_get", "args_get"), ("environ_sizes_get", "environ_get")] {
        linker.func_wrap(MODULE, sizes, process::empty_list_sizes)?;
        linker.func_wrap(MODULE, list, |_: u32, _: u32| 0_u32)?;
    }
    linker.func_wrap(MODULE, "random_get", process::random_get)?;
    linker.func_wrap(MODULE, "sched_yield", || 0_u32)?;
    linker.func_wrap(MODULE, "proc_raise", |_: u32| Errno::NotImplemented as u32)?;
    linker.func_wrap(MODULE, "proc_exit", |status: i32| Err::<(), wasmi::Error>(Error::Status(status).into()))?;
    linker.func_wrap(MODULE, "fd_fdstat_get", stdio::fd_fdstat_get)?;
    linker.func_wrap(MODULE, "fd_read", stdio::fd_read)?;
    linker.func_wrap(MODULE, "fd_write", stdio::fd_write)?;
    linker.func_wrap(MODULE, "clock_res_get", time::clock_res_get)?;
    linker.func_wrap(MODULE, "clock_time_get", time::clock_time_get)?;
    linker.func_wrap(MODULE, "poll_oneoff", time::poll_oneoff)?;
    refused::define(linker)
}
