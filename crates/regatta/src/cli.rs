//! The command line.

use std::{
    net::IpAddr,
    num::NonZeroU32,
    ops::RangeInclusive,
    path::{self, PathBuf},
    time::Duration,
};

use clap::{
    Args, Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use k8s_openapi::api::core::v1::ResourceRequirements;
use regatta_allocator::tls::Mode;

pub(crate) const SUPERVISE: &str = "supervise";
pub(crate) const DEMO_GAME: &str = "demo-game";

/// A game-server orchestrator that speaks Agones' API.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run Fleets on this machine, as plain processes, with no Kubernetes
    Up(Up),
    /// Copy the objects of `regatta up` to a new file. It may be running meanwhile
    Backup(Backup),
    /// Make a data folder's database from a backup
    ///
    /// Everything comes back but GameServers and Pods, which may have been allocated since; Fleets start new
    /// ones. The folder must have no database and no running games. To let matches play on, leave them in their
    /// folder and restore to another.
    Restore(Backup),
    /// Run as one replica on Kubernetes. The Helm chart starts this
    Cluster(Box<Cluster>),
    /// Check whether a cluster can move from Agones to Regatta, or back, and say how. It changes nothing
    Preflight(crate::preflight::Options),
    /// Measure Regatta or Agones: how fast servers start, and how fast they and their seats are handed out
    ///
    /// It works in a Fleet of its own, and deletes that afterwards. A matchmaker whose selector accepts any server
    /// could take one of those.
    Bench(crate::bench::Options),
    /// Answer pings over HTTP and UDP, so that players can find their nearest cluster
    Ping(Ping),
    /// Serve the SDK to a game under development, with no orchestrator
    ///
    /// Agones' --feature-gates, --health-port, --graceful-termination, --request-rate-limit, --gameserver-name and
    /// --pod-namespace are accepted, and have no effect.
    Sdk(crate::sdk::Options),
    /// Run the demo game, which answers over UDP. A Fleet starts it as the image `regatta-demo`
    #[command(name = DEMO_GAME)]
    DemoGame {
        /// Do nothing for this long and exit, to stand in for another container of the Pod
        #[arg(long, hide = true, value_name = "SECONDS")]
        idle: Option<u32>,
    },
    #[command(name = SUPERVISE, hide = true)]
    Supervise { folder: PathBuf },
}

#[derive(Args)]
pub(crate) struct Up {
    /// Also start a Fleet of the demo game, and allocate one of its servers
    #[arg(long)]
    pub(crate) demo: bool,

    /// Where the database, the logs and the kubeconfig go [default: ~/.local/share/regatta]
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,

    /// Where the API listens. Whoever can write to it can run commands on this machine
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub(crate) api_address: IpAddr,

    /// The API's port; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 6767)]
    pub(crate) api_port: u16,

    /// Serve /metrics on this port of the API's address, to anyone who reaches it; 0 picks a free one
    #[arg(long, value_name = "N")]
    pub(crate) metrics_port: Option<u16>,

    #[command(flatten)]
    pub(crate) allocator: AllocatorService,

    /// Where the allocator service listens
    #[arg(long, value_name = "IP", default_value = "127.0.0.1", requires = "allocator_port")]
    pub(crate) allocator_address: IpAddr,

    /// The ports that games get
    #[arg(long, value_name = "MIN-MAX", default_value = "7000-8000", value_parser = port_range)]
    pub(crate) port_range: RangeInclusive<u16>,

    /// The address that players are told
    #[arg(long, value_name = "IP", default_value = "127.0.0.1", value_parser = public_address)]
    pub(crate) address: IpAddr,

    /// Run COMMAND for containers of IMAGE. It is split into words as a shell would; may be repeated
    #[arg(long = "image", value_name = "IMAGE=COMMAND", value_parser = image_mapping)]
    pub(crate) images: Vec<(String, Vec<String>)>,

    /// Leave the games running on exit; the next `regatta up` adopts them
    #[arg(long)]
    pub(crate) keep_games: bool,
}

#[derive(Args)]
pub(crate) struct Backup {
    /// The backup. It holds the values of Secrets
    pub(crate) file: PathBuf,

    /// The data folder [default: ~/.local/share/regatta]
    #[arg(long, value_name = "DIR")]
    pub(crate) data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Cluster {
    /// The cluster to serve [default: $KUBECONFIG, ~/.kube/config, or the Pod's own]
    #[arg(long, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,

    /// Where the chart is installed
    #[arg(long, value_name = "NAME", default_value = "agones-system")]
    pub(crate) namespace: String,

    /// This replica's Pod. Without one, the replica adds itself to the chart's Service
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    pub(crate) pod_name: Option<String>,

    /// Where the API server reaches this replica [default: this machine's address toward it]
    #[arg(long, value_name = "IP", env = "POD_IP")]
    pub(crate) advertise_address: Option<IpAddr>,

    /// The port of the webhooks and the allocation API
    #[arg(long, value_name = "N", default_value_t = 8081)]
    pub(crate) https_port: u16,

    /// The port of /live, /ready and /metrics
    #[arg(long, value_name = "N", default_value_t = 8080)]
    pub(crate) health_port: u16,

    /// Serve the certificate in this Secret, instead of making one
    #[arg(long, value_name = "NAME")]
    pub(crate) tls_secret: Option<String>,

    /// How long a certificate that Regatta makes is valid
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = certificate_lifetime)]
    pub(crate) certificate_lifetime: Duration,

    #[command(flatten)]
    pub(crate) allocator: AllocatorService,

    /// Fill the Secret allocator-tls with a certificate for this Service, unless it holds another
    #[arg(long, value_name = "SERVICE", requires = "allocator_port")]
    pub(crate) allocator_certificate_for: Option<String>,

    /// Fill the Secret allocator-client.default of this namespace; may be repeated
    #[arg(long, value_name = "NAMESPACE", requires = "allocator_port")]
    pub(crate) allocator_client_in: Vec<String>,

    /// Ports for games; may be repeated. Without a name, it is the range `default` [default: 7000-8000]
    #[arg(long = "port-range", value_name = "[NAME=]MIN-MAX", value_parser = named_port_range)]
    pub(crate) port_ranges: Vec<(String, RangeInclusive<u16>)>,

    /// The image of the SDK server in each game's Pod [default: the one that `cargo xtask images` makes]
    #[arg(long, value_name = "IMAGE")]
    pub(crate) sidecar_image: Option<String>,

    /// Pull that image for every Pod
    #[arg(long)]
    pub(crate) sidecar_always_pull: bool,

    /// That container's `resources`
    #[arg(long, value_name = "JSON", default_value = "{}", value_parser = |text: &str| serde_json::from_str::<ResourceRequirements>(text))]
    pub(crate) sidecar_resources: ResourceRequirements,

    /// The service account of game Pods that name none
    #[arg(long, value_name = "NAME", default_value = "agones-sdk")]
    pub(crate) sdk_service_account: String,
}

#[derive(Args)]
pub(crate) struct AllocatorService {
    /// Serve the allocator service, over gRPC and REST, on this port; 0 picks a free one
    #[arg(long, value_name = "N")]
    pub(crate) allocator_port: Option<u16>,

    /// Who shows a certificate. Unless it is `mutual`, whoever reaches the port can allocate
    #[arg(long, value_name = "MODE", default_value = "mutual", value_parser = tls_mode(), requires = "allocator_port")]
    pub(crate) allocator_tls: Mode,

    /// The service's HTTP code when no server matches. The gRPC code follows from it
    #[arg(long, value_name = "CODE", default_value_t = 429, value_parser = clap::value_parser!(u16).range(200..600), requires = "allocator_port")]
    pub(crate) unallocated_status_code: u16,
}

#[derive(Args)]
pub(crate) struct Ping {
    /// Where to listen
    #[arg(long, value_name = "IP", default_value = "0.0.0.0", env = "POD_IP")]
    pub(crate) address: IpAddr,

    /// The port, for both TCP and UDP; 0 picks a free one for each
    #[arg(long, value_name = "N", default_value_t = 8080)]
    pub(crate) port: u16,

    /// The body of every HTTP reply
    #[arg(long, value_name = "TEXT", default_value = "ok")]
    pub(crate) http_response: String,

    /// How many packets a second are echoed to one address and port
    #[arg(long, value_name = "N", default_value = "20")]
    pub(crate) udp_rate_limit: NonZeroU32,
}

fn tls_mode() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["mutual", "server", "off"]).map(|name| match name.as_str() {
        "server" => Mode::Server,
        "off" => Mode::Off,
        _ => Mode::Mutual,
    })
}

fn certificate_lifetime(text: &str) -> Result<Duration, String> {
    let parsed =
        text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative()).map(Duration::from);
    let allowed = Duration::from_secs(30)..=Duration::from_hours(100 * 8760);
    parsed.filter(|lifetime| allowed.contains(lifetime)).ok_or("expected a duration from 30s to 876000h".into())
}

fn named_port_range(text: &str) -> Result<(String, RangeInclusive<u16>), String> {
    let (name, range) = text.split_once('=').unwrap_or((regatta_api::server::DEFAULT_RANGE, text));
    Ok((name.into(), port_range(range)?))
}

fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let port = |text: &str| text.trim().parse().ok().filter(|port| *port > 0);
    match text.split_once('-').and_then(|(min, max)| Some(port(min)?..=port(max)?)) {
        Some(range) if range.is_empty() => Err("the lower port comes first".into()),
        Some(range) => Ok(range),
        None => Err("expected two ports from 1 to 65535, such as 7000-8000".into()),
    }
}

fn public_address(text: &str) -> Result<IpAddr, String> {
    match text.parse::<IpAddr>() {
        Ok(address) if address.is_unspecified() => {
            Err("players cannot connect to it; give this machine's address".into())
        }
        parsed => parsed.map_err(|error| error.to_string()),
    }
}

fn image_mapping(text: &str) -> Result<(String, Vec<String>), String> {
    let (image, command) = text
        .split_once('=')
        .filter(|(image, _)| !image.is_empty())
        .ok_or("expected IMAGE=COMMAND, such as 'my-game:1=./server --fast'")?;
    let mut words = shlex::split(command).ok_or("the command has a quote that is not closed")?;
    let program = words.first_mut().ok_or("the command is empty")?;
    // The path was typed here, so a container's `workingDir` must not change what it means.
    if program.contains('/') && !program.starts_with("$(") {
        *program = path::absolute(&*program).map_err(|error| error.to_string())?.to_string_lossy().into_owned();
    }
    Ok((image.to_owned(), words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_range_is_two_ports_in_order() {
        assert_eq!(port_range("7000-7000"), Ok(7000..=7000));
        for text in ["7000", "8000-7000", "0-10", "7000-70000", "a-b", "-"] {
            assert!(port_range(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_image_maps_to_words_split_as_a_shell_would() {
        let (image, words) = image_mapping("host:5000/game:1=node 'my game.js' --port=$(PORT)").unwrap();
        assert_eq!((image.as_str(), words.join("|").as_str()), ("host:5000/game:1", "node|my game.js|--port=$(PORT)"));
        assert!(image_mapping("game=./server").unwrap().1[0].starts_with('/'));
        for text in ["game", "=run", "game=", "game='run"] {
            assert!(image_mapping(text).is_err(), "{text}");
        }
    }
}
