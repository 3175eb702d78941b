//! Calls on files and sockets. Standard libraries import them unasked, so they link and then fail.

use wasmi::ValType::{self, I32, I64};
use wasmi::errors::LinkerError;
use wasmi::{FuncType, Linker, Val};

use super::guest::{Errno, MODULE};
use super::stdio;
use crate::host::Host;

/// These take a descriptor first, which may be one of the standard streams.
const DESCRIPTOR_CALLS: &[(&str, &[ValType])] = &[
    ("fd_advise", &[I32, I64, I64, I32]),
    ("fd_allocate", &[I32, I64, I64]),
    ("fd_close", &[I32]),
    ("fd_datasync", &[I32]),
    ("fd_fdstat_set_flags", &[I32, I32]),
    ("fd_fdstat_set_rights", &[I32, I64, I64]),
    ("fd_filestat_get", &[I32, I32]),
    ("fd_filestat_set_size", &[I32, I64]),
    ("fd_filestat_set_times", &[I32, I64, I64, I32]),
    ("fd_pread", &[I32, I32, I32, I64, I32]),
    ("fd_pwrite", &[I32, I32, I32, I64, I32]),
    ("fd_renumber", &[I32, I32]),
    ("fd_seek", &[I32, I64, I32, I32]),
    ("fd_sync", &[I32]),
    ("fd_tell", &[I32, I32]),
];

/// These need a directory or a socket, and the guest has neither.
const DIRECTORY_AND_SOCKET_CALLS: &[(&str, &[ValType])] = &[
    ("fd_prestat_dir_name", &[I32; 3]),
    ("fd_prestat_get", &[I32; 2]),
    ("fd_readdir", &[I32, I32, I32, I64, I32]),
    ("path_create_directory", &[I32; 3]),
    ("path_filestat_get", &[I32; 5]),
    ("path_filestat_set_times", &[I32, I32, I32, I32, I64, I64, I32]),
    ("path_link", &[I32; 7]),
    ("path_open", &[I32, I32, I32, I32, I32, I64, I64, I32, I32]),
    ("path_readlink", &[I32; 6]),
    ("path_remove_directory", &[I32; 3]),
    ("path_rename", &[I32; 6]),
    ("path_symlink", &[I32; 5]),
    ("path_unlink_file", &[I32; 3]),
    ("sock_accept", &[I32; 3]),
    ("sock_recv", &[I32; 6]),
    ("sock_send", &[I32; 5]),
    ("sock_shutdown", &[I32; 2]),
];

pub(super) fn define(linker: &mut Linker<Host>) -> Result<(), LinkerError> {
    refuse(linker, DESCRIPTOR_CALLS, |arguments| match arguments {
        [Val::I32(descriptor), ..] if stdio::is_open(descriptor.cast_unsigned()) => Errno::NotImplemented,
        _ => Errno::BadDescriptor,
    })?;
    refuse(linker, DIRECTORY_AND_SOCKET_CALLS, |_| Errno::BadDescriptor)
}

fn refuse(
    linker: &mut Linker<Host>,
    calls: &[(&str, &[ValType])],
    reason: fn(&[Val]) -> Errno,
) -> Result<(), LinkerError> {
    for (name, parameters) in calls {
        let signature = FuncType::new(parameters.iter().copied(), [I32]);
        linker.func_new(MODULE, name, signature, move |_, arguments, results| {
            results.fill(Val::I32(reason(arguments) as i32));
            Ok(())
        })?;
    }
    Ok(())
}
