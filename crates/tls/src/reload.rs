//! Takes changed certificates into use, wherever they are stored.

use std::collections::BTreeMap;

use rustls::pki_types::CertificateDer;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::{
    config::{ClientAuth, Current, ServerTls},
    pem::{Pair, certificates_in},
};

/// Who must prove who they are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Mutual,
    Server,
    Off,
}

#[derive(PartialEq)]
pub struct Sources {
    pub server: Pair,
    /// By name. Only `*.crt` and `*.pem` count.
    pub client_roots: BTreeMap<String, Vec<u8>>,
}

pub struct Reloader {
    mode: Mode,
    current: watch::Sender<Option<ServerTls>>,
    seen: Option<Sources>,
    served: Option<Pair>,
}

impl Reloader {
    pub fn new(mode: Mode) -> Self {
        Self { mode, current: watch::Sender::new(None), seen: None, served: None }
    }

    /// What the port serves with, unless TLS is off.
    pub fn current(&self) -> Option<Current> {
        (self.mode != Mode::Off).then(|| self.current.subscribe())
    }

    /// Fails once for a certificate that cannot be used. The former one is then served still, but the
    /// roots are taken all the same, so that no mistake keeps a withdrawn one trusted.
    pub fn offer(&mut self, sources: Sources) -> anyhow::Result<()> {
        if self.mode == Mode::Off || self.seen.as_ref() == Some(&sources) {
            return Ok(());
        }
        let client_auth = match self.mode {
            Mode::Mutual => ClientAuth::Required(client_roots(&sources.client_roots)),
            Mode::Server | Mode::Off => ClientAuth::None,
        };
        let taken = self.serve(sources.server.clone(), client_auth.clone());
        self.seen = Some(sources);
        match (&taken, self.served.clone()) {
            (Err(_), Some(former)) => self.serve(former, client_auth)?,
            (Err(_), None) => {}
            (Ok(()), _) => info!("loaded the TLS certificates"),
        }
        taken
    }

    pub fn is_serving(&self) -> bool {
        self.served.is_some()
    }

    fn serve(&mut self, pair: Pair, client_auth: ClientAuth) -> anyhow::Result<()> {
        self.current.send_replace(Some(ServerTls::new(&pair, client_auth)?));
        self.served = Some(pair);
        Ok(())
    }
}

fn client_roots(files: &BTreeMap<String, Vec<u8>>) -> Vec<CertificateDer<'static>> {
    let mut roots = Vec::new();
    for (name, pem) in files.iter().filter(|(name, _)| name.ends_with(".crt") || name.ends_with(".pem")) {
        match certificates_in(pem) {
            found if found.is_empty() => warn!("the client root {name} holds no PEM certificate"),
            found => roots.extend(found),
        }
    }
    roots
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn a_broken_certificate_is_reported_once_and_does_not_keep_a_root_trusted() {
        let authority = Authority::for_allocator(Authority::generate_key().unwrap().as_bytes()).unwrap();
        let (server, client) = (authority.issue_server(&[]).unwrap(), authority.issue_client().unwrap());
        let mismatched = Pair { key: client.key, ..server.clone() };
        let mut reloader = Reloader::new(Mode::Mutual);
        let current = reloader.current();
        let mut offer = |server: &Pair, root_name: &str| {
            let client_roots = [(root_name.into(), authority.certificate().into())].into();
            let is_taken = reloader.offer(Sources { server: server.clone(), client_roots }).is_ok();
            let tls = current.as_ref().unwrap().borrow();
            (is_taken, tls.as_ref().map(|tls| tls.admits(&certificates_in(&client.certificate))))
        };

        assert_eq!(offer(&Pair::default(), "ca.crt"), (false, None));
        assert_eq!(offer(&server, "ca.pem"), (true, Some(true)));
        assert_eq!(offer(&mismatched, "ca.pem.old"), (false, Some(false)));
        assert_eq!(offer(&mismatched, "ca.pem.old"), (true, Some(false)));
    }
}
