//! The allocator service of `regatta up`, with its certificates in the data folder.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use regatta_allocator_service::Service;
use regatta_runtime::{Manager, Shutdown};
use regatta_tls::{Authority, Pair, Reloader, Sources};
use tokio::{net::TcpListener, task::block_in_place, time::timeout};
use tracing::warn;

use super::{
    api::Backends,
    data_dir::{DataDir, write_private},
};
use crate::cli;

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// Returns what to tell the user.
pub(super) async fn install(
    manager: &mut Manager,
    options: &cli::Up,
    port: u16,
    data: &DataDir,
    backends: Backends,
) -> anyhow::Result<String> {
    let listener = TcpListener::bind((options.allocator_address, port)).await.with_context(|| {
        format!("cannot listen on port {port}; choose another with --allocator-port or --allocator-address")
    })?;
    let address = listener.local_addr()?;

    let mut reloader = Reloader::new(options.allocator.allocator_tls);
    let tls = reloader.current();
    let mut message = format!("The allocator service is at http://{address}");
    if tls.is_some() {
        let folder = Folder::open(data, options)?;
        folder.offer_to(&mut reloader)?;
        message =
            format!("The allocator service is at https://{address} with its certificates in {}", folder.path.display());
        manager.add_task("the allocator's certificates", |shutdown| folder.follow(reloader, shutdown));
    }
    let unallocated_code = options.allocator.unallocated_status_code;
    let service = Service { listener, tls, unallocated_code, shutdown_delay: Duration::ZERO };
    let for_invalid = backends.clone();
    service.install(manager, move |request| backends.clone().allocate(request), move || for_invalid.record_invalid());
    Ok(message)
}

struct Folder {
    path: PathBuf,
    client_roots: PathBuf,
    authority: Authority,
    /// Served unless the folder has a `tls.crt`. It is made at each start, since addresses may change.
    issued: Pair,
}

impl Folder {
    fn open(data: &DataDir, options: &cli::Up) -> anyhow::Result<Self> {
        let path = data.part("allocator")?;
        let client_roots = data.part("allocator/client-ca")?;
        let key = path.join("ca.key");
        if read(&key)?.is_empty() {
            write_private(&key, Authority::generate_key()?.as_bytes())?;
        }
        let authority =
            Authority::for_allocator(&read(&key)?).with_context(|| format!("cannot use {}", key.display()))?;
        if authority.should_replace(&read(&path.join("ca.crt"))?, &[]) {
            write_private(&path.join("ca.crt"), authority.certificate().as_bytes())?;
        }
        if authority.should_replace(&read(&path.join("client.crt"))?, &[]) || !path.join("client.key").exists() {
            let client = authority.issue_client()?;
            write_private(&path.join("client.key"), &client.key)?;
            write_private(&path.join("client.crt"), &client.certificate)?;
        }
        let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
        names.extend([options.address.to_string(), options.allocator_address.to_string()]);
        Ok(Self { issued: authority.issue_server(&names)?, path, client_roots, authority })
    }

    async fn follow(self, mut reloader: Reloader, shutdown: Shutdown) -> Result<(), Infallible> {
        while timeout(RELOAD_INTERVAL, shutdown.requested()).await.is_err() {
            if let Err(error) = block_in_place(|| self.offer_to(&mut reloader)) {
                warn!("{error:#}");
            }
        }
        Ok(())
    }

    fn offer_to(&self, reloader: &mut Reloader) -> anyhow::Result<()> {
        let own = Pair { certificate: read(&self.path.join("tls.crt"))?, key: read(&self.path.join("tls.key"))? };
        let server = if own == Pair::default() { self.issued.clone() } else { own };

        let mut client_roots = BTreeMap::from([("ca.crt".to_owned(), self.authority.certificate().into())]);
        let listing = absent_as_none(&self.client_roots, fs::read_dir(&self.client_roots))?;
        for path in listing.into_iter().flatten().flatten().map(|entry| entry.path()) {
            // One that cannot be read is reported as empty, and leaves the others in force.
            client_roots.insert(path.display().to_string(), fs::read(&path).unwrap_or_default());
        }
        let offered = reloader.offer(Sources { server, client_roots });
        offered.with_context(|| format!("cannot use the certificate in {}", self.path.display()))
    }
}

/// A file that is absent is empty.
fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    absent_as_none(path, fs::read(path)).map(Option::unwrap_or_default)
}

fn absent_as_none<T>(path: &Path, read: io::Result<T>) -> anyhow::Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("cannot read {}", path.display())),
    }
}
