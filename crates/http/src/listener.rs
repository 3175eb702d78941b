//! A port that holds a bounded number of connections.
//!
//! A connection is a stranger until its server [trusts](Visit::trust) it. Strangers make way for
//! newcomers, oldest first, so clients that connect and say nothing keep nobody out.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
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

/// The most bytes in a request's line and headers.
pub const MAX_HEAD_BYTES: u32 = 64 << 10;

const MAX_DESCRIPTORS: u64 = 1 << 16;
const MAX_STRANGERS: usize = 2048;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Raises the soft limit on descriptors, which is usually 1,024. Call it before making any [`Listener`].
pub fn allow_many_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS);
    if current.is_some_and(|current| current < wanted) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
    }
}

/// By order of arrival.
type Strangers = Mutex<BTreeMap<u64, CancellationToken>>;

pub struct Listener {
    socket: TcpListener,
    most: usize,
    most_strangers: usize,
    /// One more than `most`, for the newcomer that is being decided on.
    places: Arc<Semaphore>,
    strangers: Arc<Strangers>,
    arrivals: u64,
    last_warning: Option<Instant>,
}

/// A connection's place. It is free again once every clone is dropped.
#[derive(Clone)]
pub struct Visit(Arc<Place>);

struct Place {
    arrival: u64,
    strangers: Arc<Strangers>,
    evicted: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

impl Listener {
    /// Takes at most one in `parts` of the descriptors, so that the database and the other ports keep theirs.
    pub fn sharing(socket: TcpListener, parts: u64) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(MAX_DESCRIPTORS);
        Self::new(socket, (descriptors / parts) as usize, MAX_STRANGERS)
    }

    fn new(socket: TcpListener, most: usize, most_strangers: usize) -> Self {
        let places = Semaphore::new(most + 1).into();
        Self { socket, most, most_strangers, places, strangers: Arc::default(), arrivals: 0, last_warning: None }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// The next connection, to be served inside [`Visit::host`]. Cancelling this loses none.
    pub async fn accept(&mut self) -> (TcpStream, Visit) {
        loop {
            let permit = self.places.clone().acquire_owned().await.expect("the semaphore is never closed");
            match self.socket.accept().await {
                Ok((stream, _)) if self.make_room() => {
                    // It fails only on a socket that is already dead, which the first read will find.
                    _ = stream.set_nodelay(true);
                    return (stream, self.seat(permit));
                }
                Ok(_refused) => self.warn(&format!("all {} places are taken; see `ulimit -Hn`", self.most)),
                Err(error) => {
                    self.warn(&error.to_string());
                    // Usually there are no descriptors left, and trying at once would spin.
                    sleep(ACCEPT_RETRY_DELAY).await;
                }
            }
        }
    }

    fn make_room(&self) -> bool {
        let mut strangers = self.strangers.lock();
        let has_room = self.places.available_permits() > 0 && strangers.len() < self.most_strangers;
        has_room || strangers.pop_first().map(|(_, oldest)| oldest.cancel()).is_some()
    }

    fn seat(&mut self, permit: OwnedSemaphorePermit) -> Visit {
        self.arrivals += 1;
        let (arrival, evicted) = (self.arrivals, CancellationToken::new());
        self.strangers.lock().insert(arrival, evicted.clone());
        Visit(Arc::new(Place { arrival, strangers: self.strangers.clone(), evicted, _permit: permit }))
    }

    fn warn(&mut self, cause: &str) {
        if self.last_warning.is_none_or(|last| last.elapsed() > WARNING_INTERVAL) {
            self.last_warning = Some(Instant::now());
            let port = self.address().map_or(0, |address| address.port());
            warn!("cannot accept a connection on port {port}: {cause}");
        }
    }
}

impl Visit {
    /// From now on the connection keeps its place.
    pub fn trust(&self) {
        self.0.strangers.lock().remove(&self.0.arrival);
    }

    /// Runs what serves the connection, and drops it if it must make way.
    pub async fn host<T>(self, serving: impl Future<Output = T>) -> Option<T> {
        self.0.evicted.run_until_cancelled(serving).await
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.strangers.lock().remove(&self.arrival);
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    /// It echoes, and trusts whoever has sent a `t`.
    async fn start(most: usize, most_strangers: usize) -> SocketAddr {
        let mut listener = Listener::new(TcpListener::bind("127.0.0.1:0").await.unwrap(), most, most_strangers);
        let address = listener.address().unwrap();
        tokio::spawn(async move {
            loop {
                let (mut stream, visit) = listener.accept().await;
                tokio::spawn(visit.clone().host(async move {
                    while let Ok(byte) = stream.read_u8().await {
                        if byte == b't' {
                            visit.trust();
                        }
                        _ = stream.write_u8(byte).await;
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
    async fn the_oldest_stranger_makes_way_at_either_limit_and_the_trusted_stay() {
        for (most, most_strangers) in [(3, 100), (100, 2)] {
            let address = start(most, most_strangers).await;
            let mut streams = Vec::new();
            for byte in *b"tsss" {
                streams.push(enter(address, byte).await.unwrap());
            }
            let open = futures::future::join_all(streams.iter_mut().map(|stream| echoes(stream, b's'))).await;
            assert_eq!(open, [true, false, true, true]);
        }
    }

    #[tokio::test]
    async fn a_port_full_of_trusted_clients_turns_newcomers_away_until_one_leaves() {
        let address = start(2, 100).await;
        let (mut leaving, _staying) = (enter(address, b't').await.unwrap(), enter(address, b't').await.unwrap());
        assert!(enter(address, b't').await.is_none());
        leaving.shutdown().await.unwrap();
        assert!(leaving.read_u8().await.is_err());
        assert!(enter(address, b't').await.is_some());
    }
}
