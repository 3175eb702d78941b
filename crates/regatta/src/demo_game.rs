//! A tiny game that uses the SDK as any game would, and answers over UDP.

mod packet;

use std::{
    env,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    process,
    time::Duration,
};

use anyhow::{Context, bail};
use futures::{SinkExt, StreamExt, channel::mpsc};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use regatta_model::{SDK_GRPC_PORT, keys, seats};
use regatta_sidecar::proto::{
    self, Empty, GameServer, KeyValue, alpha, beta, beta::CounterUpdateRequest, sdk_client::SdkClient,
};
use tokio::{
    net::UdpSocket,
    signal::unix::{SignalKind, signal},
    sync::Mutex,
    time::sleep,
};
use tonic::{Code, Status, Streaming};

use self::packet::{Command, Envelope, Packet, Replies};

/// The image name under which `regatta up` runs this game.
pub(crate) const IMAGE: &str = "regatta-demo";
/// Its port where `PORT` is not set, as in a container.
pub(crate) const DEFAULT_PORT: u16 = 7654;

/// Half of the shortest health period that a server can have.
const PING_INTERVAL: Duration = Duration::from_millis(500);
const STACK_FRAMES: usize = 60;

type Transport = Client<HttpConnector, tonic::body::Body>;
type Sdk = SdkClient<Transport>;
type AlphaSdk = alpha::sdk_client::SdkClient<Transport>;
type BetaSdk = beta::sdk_client::SdkClient<Transport>;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Crash this long into the match, such as 20s
    #[arg(long, value_name = "DURATION", value_parser = regatta_ctl::duration)]
    crash_in_match: Option<Duration>,
    /// Crash this long after turning Ready, with or without a match
    #[arg(long, value_name = "DURATION", value_parser = regatta_ctl::duration)]
    crash_after_ready: Option<Duration>,
    /// Do nothing for this long and exit, to stand in for another container of the Pod
    #[arg(long, hide = true, value_name = "SECONDS")]
    idle: Option<u32>,
}

pub(crate) async fn run(options: Options) -> anyhow::Result<()> {
    // As a container's first process, it would otherwise ignore the signal.
    let mut termination = signal(SignalKind::terminate())?;
    let answering = Mutex::new(());
    // The signal that follows a Shutdown call may overtake that call's answer, and the player still gets a reply.
    let terminated = async {
        termination.recv().await;
        answering.lock().await
    };
    tokio::select! {
        ended = play(&options, &answering), if options.idle.is_none() => ended,
        () = sleep(Duration::from_secs(options.idle.unwrap_or(0).into())), if options.idle.is_some() => Ok(()),
        _ = terminated => Ok(()),
    }
}

/// Holds `answering` from the arrival of each packet until its reply.
async fn play(options: &Options, answering: &Mutex<()>) -> anyhow::Result<()> {
    let sdk_url = format!("http://127.0.0.1:{}", port_from(keys::GRPC_PORT_VARIABLE, SDK_GRPC_PORT)?);
    let mut connector = HttpConnector::new();
    // Or the body of each call would wait 40 ms for its header to be acknowledged.
    connector.set_nodelay(true);
    let transport = Client::builder(TokioExecutor::new()).http2_only(true).build(connector);
    let mut alpha_sdk = AlphaSdk::with_origin(transport.clone(), sdk_url.parse()?);
    let mut beta_sdk = BetaSdk::with_origin(transport.clone(), sdk_url.parse()?);
    let mut sdk = SdkClient::with_origin(transport, sdk_url.parse()?);
    let mut changes = watch(&mut sdk).await.with_context(|| format!("no SDK server answers at {sdk_url}"))?;
    let mut server = GameServer::default();
    while server.status.as_ref().is_none_or(|status| status.address.is_empty()) {
        server = changes.message().await?.context("the SDK server went away")?;
    }

    let port = port_from("PORT", DEFAULT_PORT)?;
    let socket =
        UdpSocket::bind((listen_address(&server), port)).await.with_context(|| format!("cannot open port {port}"))?;
    println!("listening on UDP port {port}");
    let is_checked = server.spec.as_ref().and_then(|spec| spec.health.as_ref()).is_none_or(|health| !health.disabled);
    let pinger = is_checked.then(|| tokio::spawn(ping(sdk.clone())));
    sdk.ready(Empty {}).await?;

    let mut packet = [0; 512];
    let mut replies = Replies::default();
    loop {
        let (length, player) = tokio::select! {
            received = socket.recv_from(&mut packet) => received?,
            Some(Ok(changed)) = changes.next() => {
                if state(&changed) != state(&server) {
                    println!("state: {}", state(&changed));
                    plan_crashes(options, state(&changed));
                }
                if node_leaving(&changed) != node_leaving(&server) {
                    println!("node leaving: {}", node_leaving(&changed).unwrap_or("no"));
                }
                server = changed;
                continue;
            }
        };
        let _answering = answering.lock().await;
        let text = String::from_utf8_lossy(&packet[..length]);
        let Packet { envelope, command } = Packet::parse(&text);
        let name = server.object_meta.as_ref().map_or("", |meta| &meta.name);
        let send = async |reply: &str| {
            let id = envelope.map(|envelope| format!("{} ", envelope.id)).unwrap_or_default();
            // A player that has gone is no reason to end the match.
            _ = socket.send_to(format!("{id}{name} {reply}\n").as_bytes(), player).await;
        };
        if let Some(Envelope { server: addressee, id }) = envelope
            && let Some(reply) = if addressee == name { replies.get(id) } else { Some("is another server") }
        {
            send(reply).await;
            continue;
        }

        let message = command.text();
        println!("{player} says {message:?}");
        if message == "HANG" {
            pinger.iter().for_each(|pinger| pinger.abort());
        }
        let outcome = match command {
            Command::Join { ticket } => admit(ticket, &mut alpha_sdk).await,
            Command::Drop { player } => disconnect(player, &mut alpha_sdk).await,
            Command::Leave { player } => free_seat(player, &server, &mut beta_sdk).await,
            Command::Other(commands) => run_commands(commands, &mut sdk, &mut beta_sdk).await,
        };
        let reply = match &outcome {
            Ok(()) => format!("heard: {message}"),
            Err(refusal) => {
                println!("refused: {}", refusal.message());
                let advice = if refusal.code() == Code::Unavailable { " (try again)" } else { "" };
                format!("was refused: {}{advice}", refusal.message())
            }
        };
        if let Some(Envelope { id, .. }) = envelope {
            replies.insert(id, &reply);
        }
        send(&reply).await;
        match &*message {
            // A room that may not close has players, or is about to.
            _ if outcome.is_err() => {}
            "EXIT" | "QUIT" => return Ok(()),
            "CRASH" | "EXIT BADLY" => bail!("a player asked for a crash"),
            _ => {}
        }
    }
}

async fn admit(ticket: &str, sdk: &mut AlphaSdk) -> tonic::Result<()> {
    let is_admitted = sdk.player_connect(alpha::PlayerId { player_id: ticket.into() }).await?.into_inner().bool;
    is_admitted.then_some(()).ok_or_else(|| Status::not_found("no seat here has that ticket"))
}

async fn disconnect(player: &str, sdk: &mut AlphaSdk) -> tonic::Result<()> {
    let was_admitted = sdk.player_disconnect(alpha::PlayerId { player_id: player.into() }).await?.into_inner().bool;
    was_admitted.then_some(()).ok_or_else(|| Status::not_found("that player is not connected"))
}

async fn free_seat(player: &str, server: &GameServer, sdk: &mut BetaSdk) -> tonic::Result<()> {
    let list = server.object_meta.as_ref().and_then(|meta| seats::list_name(&meta.annotations));
    let list =
        list.ok_or_else(|| Status::failed_precondition(format!("the server has no annotation {}", keys::SEATS)))?;
    sdk.remove_list_value(beta::RemoveListValueRequest { name: list.into(), value: player.into() }).await.map(drop)
}

/// Starts the countdown of each crash that this new state calls for.
fn plan_crashes(options: &Options, state: &str) {
    // A server that is allocated at once may never be seen as Ready.
    if let ("Ready" | "Allocated", Some(delay)) = (state, options.crash_after_ready) {
        tokio::spawn(crash(delay, "after it turned Ready"));
    }
    if let ("Allocated", Some(delay)) = (state, options.crash_in_match) {
        tokio::spawn(crash(delay, "into its match"));
    }
}

/// Ends as a game does at an uncaught exception, whose cause stands far above the end of its log.
async fn crash(delay: Duration, when: &str) {
    sleep(delay).await;
    let trace: String =
        (1..=STACK_FRAMES).map(|depth| format!("\n    at simulate (demo/world.js:{depth}:9)")).collect();
    eprintln!("Error: the demo game was told to crash {delay:?} {when}{trace}");
    process::exit(1);
}

/// Makes the SDK calls that a packet names, until one is refused.
async fn run_commands(message: &str, sdk: &mut Sdk, beta_sdk: &mut BetaSdk) -> tonic::Result<()> {
    let number = |word: &str| word.parse().unwrap_or(0);
    for command in message.split(';') {
        match command.split_whitespace().collect::<Vec<_>>()[..] {
            ["READY"] => sdk.ready(Empty {}).await.map(drop),
            ["ALLOCATE"] => sdk.allocate(Empty {}).await.map(drop),
            ["RESERVE", seconds] => sdk.reserve(proto::Duration { seconds: number(seconds) }).await.map(drop),
            ["EXIT"] | ["EXIT", "BADLY"] => sdk.shutdown(Empty {}).await.map(drop),
            ["LABEL", key, value] => sdk.set_label(KeyValue { key: key.into(), value: value.into() }).await.map(drop),
            ["COUNT", name, diff] => {
                let update = CounterUpdateRequest { name: name.into(), count_diff: number(diff), ..Default::default() };
                let request = beta::UpdateCounterRequest { counter_update_request: Some(update) };
                beta_sdk.update_counter(request).await.map(drop)
            }
            ["ADD", name, value] => {
                let request = beta::AddListValueRequest { name: name.into(), value: value.into() };
                beta_sdk.add_list_value(request).await.map(drop)
            }
            _ => Ok(()),
        }?;
    }
    Ok(())
}

/// In a Pod, the game may start a moment before its sidecar listens.
async fn watch(sdk: &mut Sdk) -> tonic::Result<Streaming<GameServer>> {
    let mut attempts_left = 100;
    loop {
        match sdk.watch_game_server(Empty {}).await {
            Err(_) if attempts_left > 0 => attempts_left -= 1,
            answer => return answer.map(tonic::Response::into_inner),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

async fn ping(mut sdk: Sdk) {
    loop {
        // This task holds the sender, so aborting it ends the stream.
        let (mut sender, pings) = mpsc::channel(0);
        let keep_sending = async {
            while sender.send(Empty {}).await.is_ok() {
                sleep(PING_INTERVAL).await;
            }
        };
        tokio::select! {
            _ = sdk.health(pings) => {}
            () = keep_sending => {}
        }
        sleep(PING_INTERVAL).await;
    }
}

/// Anyone who reaches this game can end it, so it stays on loopback if that is where players are sent.
/// In a Pod's own network, that is the business of whatever forwards the port.
fn listen_address(server: &GameServer) -> IpAddr {
    let is_on_machine = env::vars_os().any(|(name, _)| name.as_encoded_bytes().starts_with(b"REGATTA_PORT_"));
    match server.status.as_ref().and_then(|status| status.address.parse::<IpAddr>().ok()) {
        Some(address) if address.is_loopback() && is_on_machine => address,
        Some(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
        _ => Ipv4Addr::UNSPECIFIED.into(),
    }
}

fn state(server: &GameServer) -> &str {
    server.status.as_ref().map_or("", |status| &status.state)
}

/// Why the game's node is leaving, if it is. A real game would save, or finish early.
fn node_leaving(server: &GameServer) -> Option<&str> {
    server.object_meta.as_ref()?.annotations.get(keys::NODE_LEAVING).map(String::as_str)
}

fn port_from(variable: &str, default: u16) -> anyhow::Result<u16> {
    env::var(variable)
        .map_or(Ok(default), |text| text.parse().with_context(|| format!("{variable} holds no port: {text:?}")))
}
