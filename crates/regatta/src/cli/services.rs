//! The flags of what the Helm chart starts.

use std::{net::IpAddr, num::NonZeroU32, ops::RangeInclusive, path::PathBuf, time::Duration};

use clap::Args;
use k8s_openapi::api::core::v1::ResourceRequirements;
use regatta_tls::Mode;

use super::values::{certificate_lifetime, named_port_range, tls_mode};

/// Those that Regatta's images can be built for, by Kubernetes' names.
pub(crate) const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];

/// `None` leaves it to the cluster. An alias, so that clap does not take it for a flag that may be absent.
type SidecarUser = Option<i64>;

fn sidecar_user(text: &str) -> Result<SidecarUser, &'static str> {
    match text.parse::<i32>() {
        Ok(id) if id > 0 => Ok(Some(id.into())),
        _ if text == "cluster" => Ok(None),
        _ => Err("expected `cluster`, or a user id from 1 to 2147483647"),
    }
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

    /// Leave out /metrics
    #[arg(long)]
    pub(crate) no_metrics: bool,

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

    /// What that image was built for. Games then go only to Linux nodes of these [default: any node]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = ARCHITECTURES)]
    pub(crate) sidecar_architectures: Vec<String>,

    /// That container's user id, or `cluster` for one that the cluster assigns
    #[arg(long, value_name = "USER", default_value = "1000", value_parser = sidecar_user)]
    pub(crate) sidecar_user: SidecarUser,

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
    /// Where to listen [default: all addresses, of IPv4 and IPv6]
    #[arg(long, value_name = "IP")]
    pub(crate) address: Option<IpAddr>,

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
