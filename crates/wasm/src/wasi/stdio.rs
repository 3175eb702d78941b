//! The only descriptors: an empty standard input, and two outputs that go to the log.

use tracing::Level;

use super::guest::{Caller, Errno, SyscallResult, field, system_call};

const STDIN: u32 = 0;
const STDOUT: u32 = 1;
const STDERR: u32 = 2;

const CHARACTER_DEVICE: u64 = 2;
const RIGHT_TO_READ: u64 = 1 << 1;
const RIGHT_TO_WRITE: u64 = 1 << 6;

/// A pointer and a length.
const IOVEC_BYTES: usize = 8;

pub(super) fn is_open(descriptor: u32) -> bool {
    descriptor <= STDERR
}

pub(super) fn fd_fdstat_get(caller: Caller, descriptor: u32, stat_at: u32) -> SyscallResult {
    system_call(caller, |memory, _| {
        let rights = match descriptor {
            STDIN => RIGHT_TO_READ,
            STDOUT | STDERR => RIGHT_TO_WRITE,
            _ => return Err(Errno::BadDescriptor.into()),
        };
        let inherited_rights = 0;
        memory.write(stat_at, [CHARACTER_DEVICE, rights, inherited_rights].map(u64::to_le_bytes).as_flattened())
    })
}

pub(super) fn fd_read(caller: Caller, descriptor: u32, _iovecs_at: u32, _count: u32, read_at: u32) -> SyscallResult {
    system_call(caller, |memory, _| match descriptor {
        STDIN => memory.write(read_at, &0_u32.to_le_bytes()),
        _ => Err(Errno::BadDescriptor.into()),
    })
}

pub(super) fn fd_write(caller: Caller, descriptor: u32, iovecs_at: u32, count: u32, written_at: u32) -> SyscallResult {
    system_call(caller, |memory, host| {
        if !matches!(descriptor, STDOUT | STDERR) {
            return Err(Errno::BadDescriptor.into());
        }
        let mut written = 0_u32;
        for iovec in memory.records::<IOVEC_BYTES>(iovecs_at, count)? {
            let at = u32::from_le_bytes(field(iovec, 0));
            let length = u32::from_le_bytes(field(iovec, 4));
            let text = memory.slice(at, length)?;
            written = written.checked_add(length).ok_or(Errno::InvalidArgument)?;
            // C libraries pass an empty buffer or a lone line end beside the text.
            if !matches!(text, b"" | b"\n") {
                host.call.log.write(Level::DEBUG, text);
            }
        }
        memory.write(written_at, &written.to_le_bytes())
    })
}
