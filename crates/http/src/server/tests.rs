use std::{
    convert::Infallible,
    future::{pending, ready},
    net::SocketAddr,
    time::Duration,
};

use bytes::Bytes;
use futures::stream;
use http_body_util::{Empty, StreamBody};
use hyper::body::Frame;
use regatta_tls::{Authority, ClientAuth, Current, ServerTls};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_rustls::TlsConnector;

use super::*;
use crate::limits::{HANDSHAKE_TIMEOUT, IDLE_TIMEOUT};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: test\r\n\r\n";

async fn bind(tls: Option<Current>, limits: Limits) -> (Server, SocketAddr) {
    let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = socket.local_addr().unwrap();
    (Server::new(socket, tls, limits), address)
}

async fn send(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(bytes).await.unwrap();
    client
}

async fn read_until_closed(mut client: TcpStream) -> String {
    let mut text = String::new();
    client.read_to_string(&mut text).await.unwrap();
    text
}

fn empty() -> Response<Empty<Bytes>> {
    Response::default()
}

/// A paused clock jumps to the next timer while bytes are on their way, so this keeps each jump short.
fn tick_every_second() {
    tokio::spawn(async {
        loop {
            sleep(Duration::from_secs(1)).await;
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_client_that_falls_silent_is_let_go() {
    tick_every_second();
    let pair =
        Authority::for_allocator(Authority::generate_key().unwrap().as_bytes()).unwrap().issue_server(&[]).unwrap();
    let tls = ServerTls::new(&pair, ClientAuth::None).unwrap().into_current();
    for (tls, sent, limit) in [
        (Some(tls), &b""[..], HANDSHAKE_TIMEOUT),
        (None, b"", IDLE_TIMEOUT),
        (None, &REQUEST[..20], IDLE_TIMEOUT),
        (None, REQUEST, IDLE_TIMEOUT),
    ] {
        let (server, address) = bind(tls, Limits::DEFAULT).await;
        tokio::spawn(server.serve(pending(), |_, _| ready(empty())));
        let start = Instant::now();
        read_until_closed(send(address, sent).await).await;
        assert!((limit..limit * 2).contains(&start.elapsed()), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_with_a_quiet_watch_is_not_idle() {
    let (server, address) = bind(None, Limits::DEFAULT).await;
    let watch = || StreamBody::new(stream::pending::<Result<Frame<Bytes>, Infallible>>());
    tokio::spawn(server.serve(pending(), move |_, _| ready(Response::new(watch()))));
    tick_every_second();
    assert!(timeout(IDLE_TIMEOUT * 3, read_until_closed(send(address, REQUEST).await)).await.is_err());
}

#[tokio::test]
async fn an_optional_client_certificate_names_its_connection_only_if_it_is_trusted() {
    let [ours, theirs] =
        [(); 2].map(|()| Authority::for_allocator(Authority::generate_key().unwrap().as_bytes()).unwrap());
    let roots = regatta_tls::certificates_in(ours.certificate().as_bytes());
    let tls = ServerTls::new(&ours.issue_server(&["test".into()]).unwrap(), ClientAuth::Optional(roots.clone()));
    let (server, address) = bind(Some(tls.unwrap().into_current()), Limits::DEFAULT).await;
    let name_of = |connection: ConnectionHandle| connection.common_name().unwrap_or("nobody").to_owned();
    tokio::spawn(server.serve(pending(), move |_, connection| ready(Response::new(name_of(connection)))));

    let ask = async |issuer: Option<&Authority>| {
        let pair = issuer.map(|issuer| issuer.issue_client().unwrap());
        let connector = TlsConnector::from(Arc::new(regatta_tls::client_config(pair.as_ref(), roots.clone()).unwrap()));
        let mut client = connector.connect("test".try_into().unwrap(), send(address, b"").await).await?;
        client.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
        let mut text = String::new();
        client.read_to_string(&mut text).await.map(|_| text)
    };
    assert!(ask(Some(&ours)).await.unwrap().ends_with("regatta-allocator-client"));
    assert!(ask(None).await.unwrap().ends_with("nobody"));
    assert!(ask(Some(&theirs)).await.unwrap().ends_with("nobody"));
}

/// Its handler hands each request to the test, and answers when the test says so.
async fn start_manual(
    limits: Limits,
    stop: impl Future<Output = ()> + Send + 'static,
) -> (SocketAddr, mpsc::UnboundedReceiver<oneshot::Sender<()>>) {
    let (server, address) = bind(None, limits).await;
    let (sender, requests) = mpsc::unbounded_channel();
    tokio::spawn(server.serve(stop, move |_, _| {
        let (answer, answered) = oneshot::channel();
        sender.send(answer).unwrap();
        async { answered.await.map(|()| empty()).unwrap() }
    }));
    (address, requests)
}

#[tokio::test]
async fn a_caller_that_leaves_cancels_its_request() {
    let (address, mut requests) = start_manual(Limits::DEFAULT, pending()).await;
    let client = send(address, REQUEST).await;
    let mut request = requests.recv().await.unwrap();
    drop(client);
    assert!(timeout(IDLE_TIMEOUT / 10, request.closed()).await.is_ok());
}

#[tokio::test]
async fn during_the_shutdown_delay_requests_are_answered_and_told_to_reconnect() {
    let limits = Limits { shutdown_delay: Duration::from_hours(1), ..Limits::DEFAULT };
    let (address, mut requests) = start_manual(limits, ready(())).await;
    let client = send(address, REQUEST).await;
    requests.recv().await.unwrap().send(()).unwrap();
    assert!(read_until_closed(client).await.starts_with("HTTP/1.1 200 OK\r\nconnection: close\r\n"));
}

#[tokio::test]
async fn a_shutdown_closes_idle_connections_and_finishes_the_requests_in_progress() {
    let (stop, stopped) = oneshot::channel();
    let (address, mut requests) = start_manual(Limits::DEFAULT, async { stopped.await.unwrap() }).await;
    let idle = send(address, b"").await;
    let busy = send(address, REQUEST).await;
    let request = requests.recv().await.unwrap();

    stop.send(()).unwrap();
    assert_eq!(read_until_closed(idle).await, "");
    assert!(TcpStream::connect(address).await.is_err());
    request.send(()).unwrap();
    assert!(read_until_closed(busy).await.starts_with("HTTP/1.1 200 OK"));
}
