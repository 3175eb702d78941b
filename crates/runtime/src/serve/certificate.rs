//! A certificate in a folder, which may be replaced at any time.

use std::{fs, io, path::PathBuf};

use regatta_tls::{Current, Mode, Pair, Reloader, Sources};
use tracing::warn;

pub(super) struct CertificateFolder {
    path: PathBuf,
    reloader: Reloader,
}

impl CertificateFolder {
    pub(super) fn load(path: PathBuf) -> io::Result<Self> {
        let mut folder = Self { path, reloader: Reloader::new(Mode::Server) };
        folder.read().map_err(|error| {
            io::Error::other(format!("cannot use tls.crt and tls.key in {}: {error}", folder.path.display()))
        })?;
        Ok(folder)
    }

    pub(super) fn current(&self) -> Option<Current> {
        self.reloader.current()
    }

    pub(super) fn reload(&mut self) {
        if let Err(error) = self.read() {
            warn!(%error, "keeping the old certificate, since that in {} cannot be used", self.path.display());
        }
    }

    fn read(&mut self) -> io::Result<()> {
        let server =
            Pair { certificate: fs::read(self.path.join("tls.crt"))?, key: fs::read(self.path.join("tls.key"))? };
        let offered = self.reloader.offer(Sources { server, client_roots: Default::default() });
        offered.map_err(|error| io::Error::other(format!("{error:#}")))
    }
}
