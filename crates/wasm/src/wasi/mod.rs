//! WASI preview 1 for a guest with no files, network, arguments or environment.

mod guest;
mod process;
mod refused;
mod stdio;
mod time;

use wasmi::Linker;
use wasmi::errors::LinkerError;

use crate::host::Host;

pub(crate) fn define(linker: &mut Linker<Host>) -> Result<(), LinkerError> {
    process::define(linker)?;
    refused::define(linker)?;
    stdio::define(linker)?;
    time::define(linker)
}
