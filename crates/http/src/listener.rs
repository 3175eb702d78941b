//! A port that holds a bounded number of connections.
//!
//! Unauthenticated connections are evicted to make room for new ones, oldest first. So clients that connect and say
//! nothing keep nobody out.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

const MAX_DESCRIPTORS: u64 = 1 << 16;
const MAX_UNAUTHENTICATED: usize = 2048;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Raises the soft limit on descriptors, which is usually 1,024. Call it before starting any [`Server`](crate::Server).
pub fn allow_many_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        // If this fails, the ports share what there is, and warn when it runs out.
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// What evicts each unauthenticated connection, by order of arrival.
type Unauthenticated = Mutex<BTreeMap<u64, CancellationToken>>;

pub(crate) struct Listener {
    socket: TcpListener,
    max_connections: usize,
    max_unauthenticated: usize,
    /// One more than `max_connections`, for the new connection that is being decided on.
    permits: Arc<Semaphore>,
    unauthenticated: Arc<Unauthenticated>,
    arrivals: u64,
    last_warning: Option<Instant>,
}

/// Counts a connection against its port's limit, until every clone is dropped.
#[derive(Clone)]
pub(crate) struct ConnectionGuard(Arc<Slot>);

struct Slot {
    arrival: u64,
    unauthenticated: Arc<Unauthenticated>,
    evicted: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

impl Listener {
    /// Takes at most one in `divisor` of the process's descriptors.
    pub(crate) fn sharing(socket: TcpListener, divisor: u64) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS);
        Self::new(socket, (descriptors / divisor) as usize, MAX_UNAUTHENTICATED)
    }

    fn new(socket: TcpListener, max_connections: usize, max_unauthenticated: usize) -> Self {
        Self {
            socket,
            max_connections,
            max_unauthenticated,
            permits: Semaphore::new(max_connections + 1).into(),
            unauthenticated: Arc::default(),
            arrivals: 0,
            last_warning: None,
        }
    }

    /// The next connection, to be served inside [`ConnectionGuard::unless_evicted`]. Cancelling this loses none.
    pub(crate) async fn accept(&mut self) -> (TcpStream, ConnectionGuard) {
        loop {
            let permit = self.permits.clone().acquire_owned().await.expect("the semaphore is never closed");
            match self.socket.accept().await {
                Ok((stream, _)) if self.make_room() => {
                    // It fails only on a socket that is already dead, which the first read will find.
                    _ = stream.set_nodelay(true);
                    return (stream, self.register(permit));
                }
                Ok(_refused) => self.warn(&format!("it has {} already; see `ulimit -Hn`", self.max_connections)),
                Err(error) => {
                    self.warn(&error.to_string());
                    // Usually there are no descriptors left, and trying at once would spin.
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    fn make_room(&self) -> bool {
        let mut unauthenticated = self.unauthenticated.lock();
        if self.permits.available_permits() > 0 && unauthenticated.len() < self.max_unauthenticated {
            return true;
        }
        let Some((_, oldest)) = unauthenticated.pop_first() else { return false };
        oldest.cancel();
        true
    }

    fn register(&mut self, permit: OwnedSemaphorePermit) -> ConnectionGuard {
        self.arrivals += 1;
        let evicted = CancellationToken::new();
        self.unauthenticated.lock().insert(self.arrivals, evicted.clone());
        let unauthenticated = self.unauthenticated.clone();
        ConnectionGuard(Arc::new(Slot { arrival: self.arrivals, unauthenticated, evicted, _permit: permit }))
    }

    fn warn(&mut self, cause: &str) {
        if self.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            let port = self.socket.local_addr().map_or(0, |address| address.port());
            warn!("cannot accept a connection on port {port}: {cause}");
        }
    }
}

impl ConnectionGuard {
    pub(crate) fn mark_authenticated(&self) {
        self.0.unauthenticated.lock().remove(&self.0.arrival);
    }

    /// Runs what serves the connection, and drops it if the connection is evicted.
    pub(crate) async fn unless_evicted<T>(self, serving: impl Future<Output = T>) -> Option<T> {
        self.0.evicted.run_until_cancelled(serving).await
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.unauthenticated.lock().remove(&self.arrival);
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// It echoes, and whoever has sent a `t` is authenticated.
    async fn start(max_connections: usize, max_unauthenticated: usize) -> SocketAddr {
        let mut listener =
            Listener::new(TcpListener::bind("127.0.0.1:0").await.unwrap(), max_connections, max_unauthenticated);
        let address = listener.socket.local_addr().unwrap();
        tokio::spawn(async move {
            loop {
                let (mut stream, guard) = listener.accept().await;
                tokio::spawn(guard.clone().unless_evicted(async move {
                    while let Ok(byte) = stream.read_u8().await {
                        if byte == b't' {
                            guard.mark_authenticated();
                        }
                        stream.write_u8(byte).await.unwrap();
                    }
                }));
            }
        });
        address
    }

    async fn echoes(stream: &mut TcpStream, byte: u8) -> bool {
        stream.write_u8(byte).await.is_ok() && stream.read_u8().await.is_ok()
    }

    async fn enter(address: SocketAddr, byte: u8) -> Option<TcpStream> {
        let mut stream = TcpStream::connect(address).await.unwrap();
        echoes(&mut stream, byte).await.then_some(stream)
    }

    #[tokio::test]
    async fn the_oldest_unauthenticated_connection_is_evicted_at_either_limit() {
        for (max_connections, max_unauthenticated) in [(3, 100), (100, 2)] {
            let address = start(max_connections, max_unauthenticated).await;
            let mut streams = Vec::new();
            for byte in *b"tsss" {
                streams.push(enter(address, byte).await.unwrap());
            }
            let open = futures::future::join_all(streams.iter_mut().map(|stream| echoes(stream, b's'))).await;
            assert_eq!(open, [true, false, true, true]);
        }
    }

    #[tokio::test]
    async fn a_port_full_of_authenticated_clients_refuses_new_ones_until_one_leaves() {
        let address = start(2, 100).await;
        let (mut leaving, _staying) = (enter(address, b't').await.unwrap(), enter(address, b't').await.unwrap());
        assert!(enter(address, b't').await.is_none());
        leaving.shutdown().await.unwrap();
        assert!(leaving.read_u8().await.is_err());
        assert!(enter(address, b't').await.is_some());
    }
}
