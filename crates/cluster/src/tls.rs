//! How a replica authenticates its callers, and itself to other replicas.

use std::{io, net::SocketAddr, sync::Arc};

use anyhow::Context;
use http::{HeaderMap, HeaderValue, header};
use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::{net::TcpStream, sync::watch};
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::front_proxy::FrontProxy;

/// `None` until there is a certificate that the API server trusts. It closes when the replica is stopping.
pub(crate) type CurrentCredentials = watch::Receiver<Option<Arc<Credentials>>>;

pub(crate) struct Credentials {
    pub(crate) front_proxy: FrontProxy,
    /// The `Authorization` header with which replicas call each other.
    pub(crate) peer_authorization: HeaderValue,
    peer_connector: TlsConnector,
    /// The name in the certificate that all replicas share.
    peer_name: ServerName<'static>,
}

impl Credentials {
    pub(crate) fn new(
        peer_roots: Vec<CertificateDer<'static>>,
        peer_name: &str,
        peer_token: &[u8],
        front_proxy: FrontProxy,
    ) -> anyhow::Result<Self> {
        let mut peer_authorization =
            HeaderValue::from_bytes(&[b"Bearer ", peer_token].concat()).context("cannot use peer-token")?;
        peer_authorization.set_sensitive(true);
        Ok(Self {
            front_proxy,
            peer_authorization,
            peer_connector: regatta_tls::connector(None, peer_roots)?,
            peer_name: ServerName::try_from(peer_name.to_owned())?,
        })
    }

    pub(crate) fn is_from_peer(&self, headers: &HeaderMap) -> bool {
        // Digests, so that the time that the comparison takes says nothing of the token.
        let hash = |value: &HeaderValue| digest(&SHA256, value.as_bytes());
        let given = headers.get(header::AUTHORIZATION);
        given.is_some_and(|given| hash(given).as_ref() == hash(&self.peer_authorization).as_ref())
    }

    pub(crate) async fn connect_to_peer(&self, address: SocketAddr) -> io::Result<TlsStream<TcpStream>> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        self.peer_connector.connect(self.peer_name.clone(), stream).await
    }
}
