//! The imports that Extism's plug-in development kits (PDKs) use.
//!
//! A block that is passed as a key, value or message stays valid until the guest frees it or the
//! call ends, because PDKs disagree on who owns it afterwards.

use tracing::Level;
use wasmi::{Linker, errors::LinkerError};

use crate::blocks::Span;
use crate::error::{Error, excerpt};
use crate::host::Host;
use crate::log;

const MODULE: &str = "extism:host/env";

/// In the order of the numbers that `get_log_level` gives them.
const LOG_LEVELS: [(&str, Level); 5] = [
    ("log_trace", Level::TRACE),
    ("log_debug", Level::DEBUG),
    ("log_info", Level::INFO),
    ("log_warn", Level::WARN),
    ("log_error", Level::ERROR),
];
const LOG_OFF: i32 = i32::MAX;

type Caller<'a> = wasmi::Caller<'a, Host>;
type HostResult<T> = Result<T, wasmi::Error>;

pub(crate) fn define(linker: &mut Linker<Host>) -> Result<(), LinkerError> {
    // Blocks.
    linker.func_wrap(MODULE, "alloc", |mut caller: Caller, length: u64| -> HostResult<u64> {
        let host = caller.data_mut();
        Ok(host.blocks.allocate(length, &mut host.budget)?)
    })?;
    linker.func_wrap(MODULE, "free", |mut caller: Caller, handle: u64| caller.data_mut().free(handle))?;
    for name in ["length", "length_unsafe"] {
        linker.func_wrap(MODULE, name, |caller: Caller, handle: u64| caller.data().blocks.get(handle).len() as u64)?;
    }
    linker.func_wrap(MODULE, "load_u8", |caller: Caller, address: u64| -> HostResult<u32> {
        Ok(caller.data().blocks.read_number(Span { address, length: 1 })? as u32)
    })?;
    linker.func_wrap(MODULE, "load_u64", |caller: Caller, address: u64| -> HostResult<u64> {
        Ok(caller.data().blocks.read_number(Span { address, length: 8 })?)
    })?;
    linker.func_wrap(MODULE, "store_u8", |mut caller: Caller, address: u64, byte: u32| -> HostResult<()> {
        Ok(caller.data_mut().blocks.write(address, &[byte as u8])?)
    })?;
    linker.func_wrap(MODULE, "store_u64", |mut caller: Caller, address: u64, word: u64| -> HostResult<()> {
        Ok(caller.data_mut().blocks.write(address, &word.to_le_bytes())?)
    })?;

    // Input and output.
    linker.func_wrap(MODULE, "input_offset", |caller: Caller| caller.data().call.input.address)?;
    linker.func_wrap(MODULE, "input_length", |caller: Caller| caller.data().call.input.length)?;
    linker.func_wrap(MODULE, "input_load_u8", |caller: Caller, offset: u64| -> HostResult<u32> {
        Ok(caller.data().read_input(offset, 1)? as u32)
    })?;
    linker.func_wrap(MODULE, "input_load_u64", |caller: Caller, offset: u64| -> HostResult<u64> {
        Ok(caller.data().read_input(offset, 8)?)
    })?;
    linker.func_wrap(MODULE, "output_set", |mut caller: Caller, address: u64, length: u64| {
        caller.data_mut().call.output = Span { address, length };
    })?;
    linker.func_wrap(MODULE, "error_set", |mut caller: Caller, message: u64| {
        let host = caller.data_mut();
        host.call.error = Some(excerpt(host.blocks.get(message))).filter(|message| !message.is_empty());
    })?;

    // Config and variables.
    linker.func_wrap(MODULE, "config_get", |mut caller: Caller, key: u64| -> HostResult<u64> {
        Ok(caller.data_mut().config(key)?)
    })?;
    linker.func_wrap(MODULE, "var_get", |mut caller: Caller, key: u64| -> HostResult<u64> {
        Ok(caller.data_mut().variable(key)?)
    })?;
    linker.func_wrap(MODULE, "var_set", |mut caller: Caller, key: u64, value: u64| -> HostResult<()> {
        Ok(caller.data_mut().set_variable(key, value)?)
    })?;

    // The log.
    for (name, level) in LOG_LEVELS {
        linker.func_wrap(MODULE, name, move |mut caller: Caller, message: u64| {
            let host = caller.data_mut();
            host.call.log.write(level, host.blocks.get(message));
        })?;
    }
    linker.func_wrap(MODULE, "get_log_level", || {
        LOG_LEVELS.iter().position(|&(_, level)| log::is_enabled(level)).map_or(LOG_OFF, |number| number as i32)
    })?;

    // PDKs import these whether or not the plug-in uses them.
    linker.func_wrap(MODULE, "http_request", |_: u64, _: u64| -> HostResult<u64> { Err(Error::HttpRefused.into()) })?;
    linker.func_wrap(MODULE, "http_status_code", || 0_i32)?;
    linker.func_wrap(MODULE, "http_headers", || 0_u64)?;
    Ok(())
}
