//! What the kernel says about processes and ports.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    io::ErrorKind::AddrInUse,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use k8s_openapi::api::core::v1::ContainerPort;
use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitId, WaitIdOptions, getpid, kill_process, kill_process_group, waitid},
};
use serde::{Deserialize, Serialize};

/// Every process of a Pod has this variable, unless it clears its environment.
pub(crate) const POD_VARIABLE: &str = "REGATTA_POD_UID";

/// Identifies one process for ever. A PID alone is reused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProcessId {
    pub(crate) pid: i32,
    start_ticks: u64,
    boot: String,
}

impl ProcessId {
    pub(crate) fn of(pid: i32) -> Self {
        Self { pid, start_ticks: stat(pid).map_or(0, |stat| stat.start_ticks), boot: boot_id() }
    }

    pub(crate) fn is_of_earlier_boot(&self) -> bool {
        let current = boot_id();
        !self.boot.is_empty() && !current.is_empty() && self.boot != current
    }

    fn exists(&self) -> bool {
        self.start_ticks != 0 && *self == Self::of(self.pid)
    }
}

fn boot_id() -> String {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// Signals the process group that `leader` leads, if any of it is left.
pub(crate) fn signal_group(leader: i32, signal: Signal) {
    if let Some(leader) = Pid::from_raw(leader) {
        // It fails if the group has exited.
        _ = kill_process_group(leader, signal);
    }
}

/// Kills this process's children, and returns whether there were any.
pub(crate) fn kill_children() -> bool {
    let me = getpid().as_raw_pid();
    // If every Pod that ends searched all processes, stopping a Fleet would take the square of its size.
    has_children() && kill_where(|pid| stat(pid).is_some_and(|stat| stat.parent == me))
}

fn has_children() -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::All, peek), Err(Errno::CHILD))
}

/// Kills what is left of a Pod that has no supervisor.
pub(crate) fn kill_leftovers<'a>(uid: &str, leaders: impl Iterator<Item = &'a ProcessId>) {
    leaders.filter(|leader| leader.exists()).for_each(|leader| signal_group(leader.pid, Signal::KILL));
    let marker = format!("{POD_VARIABLE}={uid}");
    kill_where(|pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|byte| *byte == 0).any(|variable| variable == marker.as_bytes())
    });
}

/// The folder of the supervisor that runs the Pod with this UID. Its command line is `regatta SUBCOMMAND FOLDER`.
pub(crate) fn supervised_folder(uid: &str) -> Option<PathBuf> {
    pids().find_map(|pid| {
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let [b"regatta", _, folder, b""] = *Vec::from_iter(line.split(|byte| *byte == 0)) else { return None };
        Some(PathBuf::from(OsStr::from_bytes(folder))).filter(|folder| folder.ends_with(uid))
    })
}

fn pids() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn kill_where(is_target: impl Fn(i32) -> bool) -> bool {
    let targets = pids().filter(|pid| is_target(*pid)).filter_map(Pid::from_raw);
    targets.filter(|pid| kill_process(*pid, Signal::KILL).is_ok()).count() > 0
}

#[derive(Debug, PartialEq)]
pub(crate) struct Stat {
    state: char,
    pub(crate) parent: i32,
    /// With those of the children that it has waited for.
    pub(crate) cpu_ticks: u64,
    start_ticks: u64,
}

/// Whether a signal such as SIGSTOP has stopped the process.
pub(crate) fn is_frozen(pid: i32) -> bool {
    stat(pid).is_some_and(|stat| stat.state == 'T')
}

pub(crate) fn stat(pid: i32) -> Option<Stat> {
    parse_stat(&String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/stat")).ok()?))
}

fn parse_stat(line: &str) -> Option<Stat> {
    // The name, in brackets, may hold spaces and brackets itself.
    let fields: Vec<_> = line.rsplit_once(')')?.1.split_whitespace().collect();
    let cpu_ticks = fields.get(11..15)?.iter().map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
    Some(Stat {
        state: fields.first()?.parse().ok()?,
        parent: fields.get(1)?.parse().ok()?,
        cpu_ticks,
        start_ticks: fields.get(19)?.parse().ok()?,
    })
}

pub(crate) fn memory_kib() -> u64 {
    let info = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    info.lines().find_map(|line| line.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Protocol {
    Tcp,
    Udp,
}

impl Protocol {
    pub(crate) fn of(port: &ContainerPort) -> Self {
        if port.protocol.as_deref() == Some("UDP") { Self::Udp } else { Self::Tcp }
    }
}

pub(crate) type Port = (u16, Protocol);

/// Whether any program has this port. To try it costs the same however many sockets there are.
pub(crate) fn is_open((number, protocol): Port) -> bool {
    let bind = |address: IpAddr| match protocol {
        Protocol::Tcp => TcpListener::bind((address, number)).map(drop),
        Protocol::Udp => UdpSocket::bind((address, number)).map(drop),
    };
    // The first covers both families, where there is IPv6.
    let bound = match bind(Ipv6Addr::UNSPECIFIED.into()) {
        Err(error) if error.kind() != AddrInUse => bind(Ipv4Addr::UNSPECIFIED.into()),
        bound => bound,
    };
    bound.is_err_and(|error| error.kind() == AddrInUse)
}

/// Whether one of the machine's interfaces has this address.
pub(crate) fn is_own_address(address: IpAddr) -> bool {
    !address.is_unspecified() && UdpSocket::bind((address, 0)).is_ok()
}

/// The ports that any program on this machine has open.
pub(crate) fn open_ports() -> BTreeSet<Port> {
    let of = |protocol| {
        // A socket with no inode belongs to no program: it is only winding down.
        sockets(protocol).into_iter().filter(|socket| socket.inode != 0).map(move |it| (it.local.port(), protocol))
    };
    [Protocol::Tcp, Protocol::Udp].into_iter().flat_map(of).collect()
}

#[derive(Debug, PartialEq)]
pub(crate) struct Socket {
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    /// For UDP: it takes packets from anyone.
    pub(crate) is_listening: bool,
    pub(crate) uid: u32,
    pub(crate) inode: u64,
}

/// The sockets in the calling thread's network.
pub(crate) fn sockets(protocol: Protocol) -> Vec<Socket> {
    let (tables, listening) = match protocol {
        Protocol::Tcp => (["tcp", "tcp6"], "0A"),
        Protocol::Udp => (["udp", "udp6"], "07"),
    };
    // The second is missing where there is no IPv6.
    let tables = tables.map(|table| fs::read_to_string(format!("/proc/thread-self/net/{table}")).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(|row| parse_socket(row, listening)).collect()
}

fn parse_socket(row: &str, listening: &str) -> Option<Socket> {
    let mut columns = row.split_ascii_whitespace();
    Some(Socket {
        local: parse_address(columns.nth(1)?)?,
        remote: parse_address(columns.next()?)?,
        is_listening: columns.next()? == listening,
        uid: columns.nth(3)?.parse().ok()?,
        inode: columns.nth(1)?.parse().ok()?,
    })
}

/// The kernel prints each four bytes of an address as one number, in the machine's byte order.
fn parse_address(text: &str) -> Option<SocketAddr> {
    let (digits, port) = text.split_once(':')?;
    let number = u128::from_str_radix(digits, 16).ok()?;
    let words = [96, 64, 32, 0].map(|shift| ((number >> shift) as u32).to_ne_bytes());
    let address = match digits.len() {
        8 => IpAddr::from(words[3]),
        _ => IpAddr::from(<[u8; 16]>::try_from(words.as_flattened()).ok()?),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_name_may_look_like_more_fields() {
        let line = "42 (a) S 9 (b) S 7 42 42 0 -1 4194304 1 0 0 9 1 2 3 4 20 0 1 0 555 1 1";
        assert_eq!(parse_stat(line), Some(Stat { state: 'S', parent: 7, cpu_ticks: 10, start_ticks: 555 }));
    }

    #[test]
    fn a_reused_pid_is_another_process() {
        let me = ProcessId::of(getpid().as_raw_pid());
        assert!(me.exists());
        assert!(!ProcessId { start_ticks: me.start_ticks + 1, ..me.clone() }.exists());
        let earlier = ProcessId { boot: "an earlier one".into(), ..me.clone() };
        assert!(!earlier.exists());
        assert_eq!(
            [earlier, me, ProcessId::default()].map(|process| process.is_of_earlier_boot()),
            [true, false, false]
        );
    }

    #[test]
    #[cfg(target_endian = "little")]
    fn addresses_of_both_families_are_read() {
        let read = ["0100007F:1B58", "B80D0120000000000000000001000000:0050"].map(|it| parse_address(it).unwrap());
        assert_eq!(read.map(|address| address.to_string()), ["127.0.0.1:7000", "[2001:db8::1]:80"]);
    }

    #[test]
    fn open_sockets_are_found() {
        let (tcp, udp) = (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        for port in
            [(tcp.local_addr().unwrap().port(), Protocol::Tcp), (udp.local_addr().unwrap().port(), Protocol::Udp)]
        {
            assert!(open_ports().contains(&port) && is_open(port), "{port:?}");
        }
    }
}
