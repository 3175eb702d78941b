//! `regatta cluster`: from flags to a replica.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Context, ensure};
use regatta_cluster::{AllocatorService, CertificateSource};
use regatta_ctl::kubeconfig;
use regatta_orchestrator::Settings;
use tokio::net::{UdpSocket, lookup_host};

use crate::{cli, signals::Signals};

pub(crate) async fn run(options: cli::Cluster) -> anyhow::Result<()> {
    let mut signals = Signals::listen()?;
    let settings = settings(&options)?;
    let mut kube = kubeconfig::load_cluster(options.kubeconfig.as_deref(), None)?;
    // kube's own retries would outlast a lease, or a matchmaker's timeout. Controllers retry by themselves.
    kube.default_retry = false;
    // Kubernetes names the owner of each field that we write after this.
    kube.headers.push(("user-agent".parse()?, concat!("regatta/", env!("CARGO_PKG_VERSION")).parse()?));

    let address = match options.advertise_address {
        Some(address) => address,
        None => address_toward(&kube).await.context("cannot tell this machine's address; pass --advertise-address")?,
    };
    let own_certificate = CertificateSource::Own { lifetime: options.certificate_lifetime };
    let config = regatta_cluster::Config {
        address,
        namespace: options.namespace,
        pod_name: options.pod_name,
        https_port: options.https_port,
        health_port: options.health_port,
        serves_metrics: !options.no_metrics,
        certificate: options.tls_secret.map_or(own_certificate, CertificateSource::Secret),
        allocator_service: options.allocator.allocator_port.map(|port| AllocatorService {
            port,
            tls: options.allocator.allocator_tls,
            unallocated_code: options.allocator.unallocated_status_code,
            certified_service: options.allocator_certificate_for,
            client_namespaces: options.allocator_client_in,
        }),
        settings,
    };
    regatta_cluster::run(regatta_runtime::with_retry_after(kubeconfig::client(kube)?), config, signals.next()).await
}

fn settings(options: &cli::Cluster) -> anyhow::Result<Settings> {
    let mut settings = Settings {
        always_pull_sidecar: options.sidecar_always_pull,
        sidecar_architectures: options.sidecar_architectures.clone(),
        sidecar_user: options.sidecar_user,
        sidecar_resources: options.sidecar_resources.clone(),
        service_account: options.sdk_service_account.clone(),
        // A leader exits when an outage costs it the Lease.
        may_follow_outage: true,
        keeps_log_tails: true,
        ..Settings::default()
    };
    settings.sidecar_image = options.sidecar_image.clone().unwrap_or(settings.sidecar_image);
    settings.port_ranges.extend(options.port_ranges.iter().cloned());

    let mut ranges: Vec<_> = settings.port_ranges.iter().collect();
    ranges.sort_by_key(|(_, range)| range.start());
    for [(lower, below), (upper, above)] in ranges.array_windows() {
        ensure!(below.end() < above.start(), "the port ranges {lower:?} and {upper:?} overlap");
    }
    Ok(settings)
}

async fn address_toward(kube: &kube::Config) -> anyhow::Result<IpAddr> {
    let host = kube.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let server = lookup_host((host, 443)).await?.next().context("the API server's name has no address")?;
    ensure!(!server.ip().is_loopback(), "the API server is reached over loopback, which a Service cannot lead to");
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    // Connecting a UDP socket picks the route, and sends nothing.
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    Ok(socket.local_addr()?.ip())
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn settings_from(flags: &[&str]) -> Result<Settings, String> {
        let parsed = cli::Cli::try_parse_from(["regatta", "cluster"].iter().chain(flags));
        let cli::Command::Cluster(options) = parsed.map_err(|error| error.to_string())?.command else { unreachable!() };
        settings(&options).map_err(|error| error.to_string())
    }

    fn ranges(flags: &[&str]) -> Result<String, String> {
        settings_from(flags).map(|settings| format!("{:?}", settings.port_ranges))
    }

    #[test]
    fn the_sidecars_user_is_an_id_other_than_root_or_is_left_to_the_cluster() {
        let user = |flags| settings_from(flags).map(|settings| settings.sidecar_user);
        assert_eq!(user(&[]), Ok(Some(1000)));
        assert_eq!(user(&["--sidecar-user=1000680000"]), Ok(Some(1_000_680_000)));
        assert_eq!(user(&["--sidecar-user=cluster"]), Ok(None));
        assert!(user(&["--sidecar-user=0"]).unwrap_err().contains("from 1"));
    }

    #[test]
    fn named_port_ranges_join_the_default_one_unless_they_overlap() {
        assert_eq!(
            ranges(&["--port-range=voice=9000-9100"]).unwrap(),
            r#"{"default": 7000..=8000, "voice": 9000..=9100}"#
        );
        assert_eq!(
            ranges(&["--port-range=1-2", "--port-range=voice=2-3"]).unwrap_err(),
            r#"the port ranges "default" and "voice" overlap"#
        );
    }
}
