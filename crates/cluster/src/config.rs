//! A replica's settings.

use std::{net::IpAddr, time::Duration};

use regatta_orchestrator::Settings;
use regatta_tls::Mode;

/// The name of the chart's Service, Secret and webhook configurations.
pub const NAME: &str = "regatta";

pub struct Config {
    /// Where the chart is installed.
    pub namespace: String,
    /// `None` outside a Pod. The replica then adds itself to the chart's Service.
    pub pod_name: Option<String>,
    /// Where the API server and the other replicas reach this one. In a Pod, it listens on all others too.
    pub address: IpAddr,
    pub https_port: u16,
    pub health_port: u16,
    pub serves_metrics: bool,
    pub certificate: CertificateSource,
    pub allocator_service: Option<AllocatorService>,
    pub settings: Settings,
}

pub struct AllocatorService {
    pub port: u16,
    pub tls: Mode,
    pub unallocated_code: u16,
    /// The Service for whose names and addresses Regatta issues the certificate, unless there is another.
    pub certified_service: Option<String>,
    /// The namespaces that get a client certificate.
    pub client_namespaces: Vec<String>,
}

pub enum CertificateSource {
    /// Regatta makes it, and renews it after two thirds of its lifetime.
    Own { lifetime: Duration },
    /// Somebody else, such as cert-manager, keeps it in this Secret.
    Secret(String),
}
