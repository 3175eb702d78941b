//! Who may call an SDK server that listens on the machine's loopback, where any user can connect.

use std::{
    fs, io,
    net::{SocketAddr, SocketAddrV4},
    path::PathBuf,
};

use rustix::{
    net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send, socket_with},
    process::{geteuid, getpid},
};
use tokio::net::TcpStream;

use crate::{
    procfs::{self, Protocol},
    usage,
};

/// Who made a socket.
#[derive(Debug, PartialEq)]
struct Owner {
    uid: u32,
    /// 0 once it is closed. The user is then 0 too, and means nothing.
    inode: u64,
}

/// Whether the other end is the daemon's user, root, or one of the Pod's processes, whatever user that has become.
pub(super) fn is_trusted(stream: &TcpStream) -> bool {
    let (Ok(SocketAddr::V4(peer)), Ok(SocketAddr::V4(own))) = (stream.peer_addr(), stream.local_addr()) else {
        return false;
    };
    // A kernel may lack the module that answers the question, and every kernel has the table.
    let owner = ask_kernel(peer, own).ok().or_else(|| search_table(peer, own));
    let owner = owner.filter(|owner| owner.inode != 0);
    owner.is_some_and(|owner| [0, geteuid().as_raw()].contains(&owner.uid) || is_held_in_pod(owner.inode))
}

fn is_held_in_pod(inode: u64) -> bool {
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    let tables = usage::descendants(getpid().as_raw_pid()).into_iter().map(|pid| format!("/proc/{pid}/fd"));
    let descriptors = tables.flat_map(fs::read_dir).flatten().flatten();
    descriptors.flat_map(|descriptor| fs::read_link(descriptor.path())).any(|open| open == socket)
}

/// It reads every socket of the machine.
fn search_table(local: SocketAddrV4, remote: SocketAddrV4) -> Option<Owner> {
    let is = |address: SocketAddr, wanted: SocketAddrV4| {
        address.ip().to_canonical() == *wanted.ip() && address.port() == wanted.port()
    };
    let found = procfs::sockets(Protocol::Tcp).into_iter().find(|it| is(it.local, local) && is(it.remote, remote))?;
    Some(Owner { uid: found.uid, inode: found.inode })
}

/// Looks up one socket, as sock_diag(7) describes.
fn ask_kernel(local: SocketAddrV4, remote: SocketAddrV4) -> io::Result<Owner> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const NLM_F_REQUEST: u16 = 1;
    const AF_INET: u8 = 2;
    const IPPROTO_TCP: u8 = 6;
    const TCP_LISTEN: u8 = 10;
    const REQUEST_BYTES: u32 = 72;

    let request = [
        // struct nlmsghdr
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8],
        // struct inet_diag_req_v2, for any state
        &[AF_INET, IPPROTO_TCP, 0, 0],
        &[0xff; 4],
        // struct inet_diag_sockid, for any interface and with no cookie
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &local.ip().octets(),
        &[0; 12],
        &remote.ip().octets(),
        &[0; 16],
        &[0xff; 8],
    ];
    let kernel =
        socket_with(AddressFamily::NETLINK, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG))?;
    send(&kernel, &request.concat(), SendFlags::empty())?;
    // The header, and struct inet_diag_msg. The kernel has answered by the time that `send` returns.
    let mut reply = [0_u8; 88];
    recv(&kernel, &mut reply, RecvFlags::DONTWAIT)?;

    let [_, _, _, _, kind_0, kind_1, ..] = reply;
    let state = reply[17];
    let [.., u0, u1, u2, u3, i0, i1, i2, i3] = reply;
    // For a connection that is gone, the kernel gives whatever listens on its port.
    if u16::from_ne_bytes([kind_0, kind_1]) != SOCK_DIAG_BY_FAMILY || state == TCP_LISTEN {
        return Err(io::ErrorKind::NotFound.into());
    }
    Ok(Owner { uid: u32::from_ne_bytes([u0, u1, u2, u3]), inode: u32::from_ne_bytes([i0, i1, i2, i3]).into() })
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_caller_is_known_only_while_its_socket_is_open() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let caller = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (accepted, _) = listener.accept().await.unwrap();
        let [local, remote] =
            [caller.local_addr(), caller.peer_addr()].map(|it| it.unwrap().to_string().parse().unwrap());

        let owner = search_table(local, remote).unwrap();
        assert!(owner.uid == geteuid().as_raw() && is_held_in_pod(owner.inode));
        assert_eq!(ask_kernel(local, remote).unwrap(), owner);
        assert!(is_trusted(&accepted));

        drop(caller);
        assert!(!is_trusted(&accepted));
    }
}
