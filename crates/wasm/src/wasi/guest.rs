//! WASI's calling convention: pointers into the guest's memory go in, and an error number comes out.

use wasmi::Extern;

use crate::{Error, host::Host};

pub(super) const MODULE: &str = "wasi_snapshot_preview1";

pub(super) type Caller<'a> = wasmi::Caller<'a, Host>;
/// An error number or 0, unless the plug-in's call ends.
pub(super) type SyscallResult = Result<u32, wasmi::Error>;

/// The most records that one call may pass, which bounds the time that it takes.
const MAX_RECORDS: u32 = 1024;

#[derive(Clone, Copy)]
pub(super) enum Errno {
    BadDescriptor = 8,
    BadAddress = 21,
    InvalidArgument = 28,
    Io = 29,
    NotImplemented = 52,
}

pub(super) enum SyscallError {
    /// The guest is told, and carries on.
    Errno(Errno),
    /// The call ends.
    Fatal(Error),
}

impl From<Errno> for SyscallError {
    fn from(errno: Errno) -> Self {
        Self::Errno(errno)
    }
}

impl From<Error> for SyscallError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

pub(super) fn system_call(
    mut caller: Caller,
    body: impl FnOnce(&mut Memory, &mut Host) -> Result<(), SyscallError>,
) -> SyscallResult {
    let Some(Extern::Memory(memory)) = caller.get_export("memory") else {
        return Err(Error::Invalid("it uses WASI but does not export \"memory\"".to_owned()).into());
    };
    let (bytes, host) = memory.data_and_store_mut(&mut caller);
    match body(&mut Memory(bytes), host) {
        Ok(()) => Ok(0),
        Err(SyscallError::Errno(errno)) => Ok(errno as u32),
        Err(SyscallError::Fatal(error)) => Err(error.into()),
    }
}

pub(super) struct Memory<'a>(&'a mut [u8]);

impl Memory<'_> {
    pub(super) fn slice(&self, at: u32, length: u32) -> Result<&[u8], Errno> {
        self.0.get(at as usize..).and_then(|rest| rest.get(..length as usize)).ok_or(Errno::BadAddress)
    }

    pub(super) fn slice_mut(&mut self, at: u32, length: u32) -> Result<&mut [u8], Errno> {
        self.0.get_mut(at as usize..).and_then(|rest| rest.get_mut(..length as usize)).ok_or(Errno::BadAddress)
    }

    pub(super) fn records<const SIZE: usize>(&self, at: u32, count: u32) -> Result<&[[u8; SIZE]], Errno> {
        if count > MAX_RECORDS {
            return Err(Errno::InvalidArgument);
        }
        Ok(self.slice(at, count * SIZE as u32)?.as_chunks().0)
    }

    pub(super) fn write(&mut self, at: u32, bytes: &[u8]) -> Result<(), SyscallError> {
        self.slice_mut(at, bytes.len() as u32)?.copy_from_slice(bytes);
        Ok(())
    }
}

/// The `SIZE` bytes at a fixed offset in a record.
pub(super) fn field<const SIZE: usize>(record: &[u8], offset: usize) -> [u8; SIZE] {
    std::array::from_fn(|index| record[offset + index])
}
