//! Clocks and sleeping.

use std::time::{Duration, SystemTime};

use super::guest::{Caller, Errno, SyscallResult, field, system_call};
use super::stdio;
use crate::host::Host;

const REALTIME: u32 = 0;
const MONOTONIC: u32 = 1;
const RESOLUTION_NANOS: u64 = 1000;

const SUBSCRIPTION_BYTES: usize = 48;
const EVENT_BYTES: usize = 32;
const CLOCK_EVENT: u8 = 0;
const READ_EVENT: u8 = 1;
const WRITE_EVENT: u8 = 2;
const ABSOLUTE_TIME_FLAG: u16 = 1;

/// In nanoseconds.
fn read_clock(host: &Host, clock: u32) -> Result<u64, Errno> {
    let time = match clock {
        REALTIME => SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        // Go's runtime aborts if this clock reads zero.
        MONOTONIC => host.started.elapsed() + Duration::from_secs(1),
        _ => return Err(Errno::InvalidArgument),
    };
    Ok(time.as_nanos() as u64)
}

pub(super) fn clock_res_get(caller: Caller, clock: u32, resolution_at: u32) -> SyscallResult {
    system_call(caller, |memory, _| match clock {
        REALTIME | MONOTONIC => memory.write(resolution_at, &RESOLUTION_NANOS.to_le_bytes()),
        _ => Err(Errno::InvalidArgument.into()),
    })
}

pub(super) fn clock_time_get(caller: Caller, clock: u32, _precision: u64, time_at: u32) -> SyscallResult {
    system_call(caller, |memory, host| memory.write(time_at, &read_clock(host, clock)?.to_le_bytes()))
}

pub(super) fn poll_oneoff(
    caller: Caller,
    subscriptions_at: u32,
    events_at: u32,
    count: u32,
    event_count_at: u32,
) -> SyscallResult {
    system_call(caller, |memory, host| {
        let subscriptions = memory.records(subscriptions_at, count)?;
        let events = subscriptions.iter().map(|it| Event::awaited_by(it, host)).collect::<Result<Vec<_>, _>>()?;
        let wait = events.iter().map(|event| event.due_in).min().ok_or(Errno::InvalidArgument)?;
        // Nothing can wake the guest early, so a sleep that would overrun fails at once.
        host.deadline.check_after(wait)?;
        std::thread::sleep(wait);

        let due: Vec<_> = events.iter().filter(|event| event.due_in == wait).map(Event::encode).collect();
        memory.write(events_at, due.as_flattened())?;
        memory.write(event_count_at, &(due.len() as u32).to_le_bytes())
    })
}

struct Event {
    user_data: [u8; 8],
    kind: u8,
    error: Option<Errno>,
    due_in: Duration,
}

impl Event {
    fn awaited_by(subscription: &[u8; SUBSCRIPTION_BYTES], host: &Host) -> Result<Self, Errno> {
        let kind = subscription[8];
        let clock_or_descriptor = u32::from_le_bytes(field(subscription, 16));
        let nanos = match kind {
            CLOCK_EVENT => {
                let timeout = u64::from_le_bytes(field(subscription, 24));
                let is_absolute = u16::from_le_bytes(field(subscription, 40)) & ABSOLUTE_TIME_FLAG != 0;
                read_clock(host, clock_or_descriptor)
                    .map(|now| if is_absolute { timeout.saturating_sub(now) } else { timeout })
            }
            READ_EVENT | WRITE_EVENT if stdio::is_open(clock_or_descriptor) => Ok(0),
            READ_EVENT | WRITE_EVENT => Err(Errno::BadDescriptor),
            _ => return Err(Errno::InvalidArgument),
        };
        let due_in = Duration::from_nanos(nanos.unwrap_or(0));
        Ok(Self { user_data: field(subscription, 0), kind, error: nanos.err(), due_in })
    }

    fn encode(&self) -> [u8; EVENT_BYTES] {
        let mut bytes = [0; EVENT_BYTES];
        bytes[..8].copy_from_slice(&self.user_data);
        bytes[8..10].copy_from_slice(&self.error.map_or(0, |errno| errno as u16).to_le_bytes());
        bytes[10] = self.kind;
        bytes
    }
}
