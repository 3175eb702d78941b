//! Sockets on one address, or on all that the machine has.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use socket2::{Domain, Socket, Type};
use tokio::net::{TcpListener, UdpSocket};

/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = 4096;

/// Without an `address`, it listens on all of IPv4 and IPv6.
pub fn bind_tcp(address: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let socket = bind(address, port, |domain| {
        let socket = Socket::new(domain, Type::STREAM, None)?;
        // A restart must not wait for the last run's connections to expire.
        socket.set_reuse_address(true)?;
        Ok(socket)
    })?;
    socket.listen(BACKLOG)?;
    TcpListener::from_std(socket.into())
}

/// The same for UDP.
pub fn bind_udp(address: Option<IpAddr>, port: u16) -> io::Result<UdpSocket> {
    UdpSocket::from_std(bind(address, port, |domain| Socket::new(domain, Type::DGRAM, None))?.into())
}

fn bind(address: Option<IpAddr>, port: u16, open: impl Fn(Domain) -> io::Result<Socket>) -> io::Result<Socket> {
    let bind_to = |ip: IpAddr| {
        let local = SocketAddr::new(ip, port);
        let socket = open(Domain::for_address(local))?;
        if ip == Ipv6Addr::UNSPECIFIED {
            // The default is a setting of the machine.
            socket.set_only_v6(false)?;
        }
        socket.set_nonblocking(true)?;
        socket.bind(&local.into()).map(|()| socket)
    };
    match address {
        Some(ip) => bind_to(ip),
        None => bind_to(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
            // Half of the callers would reach another program.
            io::ErrorKind::AddrInUse => Err(error),
            // Kernels and sandboxes have several ways to say that there is no IPv6.
            _ => bind_to(Ipv4Addr::UNSPECIFIED.into()),
        }),
    }
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;
    use tokio::net::TcpStream;

    use super::*;

    /// Two of IPv4, and that of IPv6 if this machine has it.
    fn loopbacks() -> Vec<IpAddr> {
        let all = ["127.0.0.1", "127.0.0.2", "::1"].map(|text| text.parse().unwrap());
        all.into_iter().filter(|ip| std::net::UdpSocket::bind((*ip, 0)).is_ok()).collect()
    }

    #[tokio::test]
    async fn without_an_address_both_protocols_are_reached_on_every_one() {
        let (tcp, udp) = (bind_tcp(None, 0).unwrap(), bind_udp(None, 0).unwrap());
        for ip in loopbacks() {
            TcpStream::connect((ip, tcp.local_addr().unwrap().port())).await.unwrap();

            let client = UdpSocket::bind((ip, 0)).await.unwrap();
            client.send_to(b"?", (ip, udp.local_addr().unwrap().port())).await.unwrap();
            let (_, source) = udp.recv_from(&mut [0; 1]).await.unwrap();
            udp.send_to(b"!!", source).await.unwrap();
            assert_eq!(client.recv(&mut [0; 8]).await.unwrap(), 2);
        }
    }

    #[tokio::test]
    async fn with_an_address_it_listens_there_alone() {
        let listener = bind_tcp(Some(Ipv4Addr::LOCALHOST.into()), 0).unwrap();
        assert_eq!(listener.local_addr().unwrap().ip(), Ipv4Addr::LOCALHOST);
    }

    #[test]
    fn a_machine_without_ipv6_listens_on_all_of_ipv4() {
        let open = |domain| match domain {
            Domain::IPV6 => Err(Errno::AFNOSUPPORT.into()),
            _ => Socket::new(domain, Type::STREAM, None),
        };
        let local = bind(None, 0, open).unwrap().local_addr().unwrap().as_socket().unwrap();
        assert_eq!(local.ip(), Ipv4Addr::UNSPECIFIED);
    }

    #[tokio::test]
    async fn a_port_that_is_taken_on_any_address_is_an_error() {
        for ip in loopbacks() {
            let other = bind_tcp(Some(ip), 0).unwrap();
            let error = bind_tcp(None, other.local_addr().unwrap().port()).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::AddrInUse, "{ip}");
        }
    }
}
