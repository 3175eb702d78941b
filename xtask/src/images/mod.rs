//! The orchestrator's and the sidecar's images.

pub mod binary;
mod destination;
mod push;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

use self::binary::{EXAMPLE, ORCHESTRATOR, SIDECAR};
pub use self::{binary::Profile, destination::Destination};
use crate::oci::{self, File, Image};
use crate::workspace::{self, VERSION};

/// There is one sidecar per game server, so it must not grow unnoticed. Static glibc and the
/// cryptography take 1.2 MB of this. The figures are those of amd64.
const MAX_SIDECAR_BYTES: usize = 3_100_000;

pub struct Built {
    /// The name by which a cluster finds the orchestrator's image.
    pub orchestrator: String,
    pub archives: Vec<PathBuf>,
}

pub fn build(push_to: Option<&Destination>, with_example: bool, profile: Profile) -> Result<Built> {
    // First, so that a missing program does not cost a build.
    if push_to.is_some() {
        push::ensure_skopeo()?;
    }

    let architecture = oci::own_architecture()?;
    let image = |name, executable: &[u8], data: &[File]| Image::new(name, VERSION, architecture, executable, data);

    // The sidecar trusts only the authority that Kubernetes mounts. Time zones are compiled in.
    let sidecar = SIDECAR.build()?;
    let size = sidecar.len();
    ensure!(
        architecture != "amd64" || size <= MAX_SIDECAR_BYTES,
        "the sidecar has {size} bytes, and its limit is {MAX_SIDECAR_BYTES}"
    );
    let mut images = vec![image(SIDECAR.package, &sidecar, &[])?];

    let roots: String = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| pem(root)).collect();
    let roots = File::data("etc/ssl/certs/ca-certificates.crt", roots.as_bytes());
    images.push(image(ORCHESTRATOR.package, &ORCHESTRATOR.with(profile).build()?, &[roots])?);

    if with_example {
        images.push(image(EXAMPLE.package, &EXAMPLE.with(profile).build()?, &[])?);
    }

    let archives: Vec<_> = images.iter().map(save).collect::<Result<_>>()?;
    if let Some(destination) = push_to {
        push::push(&images, destination)?;
    }
    if architecture != "amd64" {
        println!("Install the chart with --set 'architectures={{{architecture}}}'");
    }
    let registry = push_to.map_or(oci::LOCAL_REGISTRY.into(), Destination::to_string);
    Ok(Built { orchestrator: format!("{registry}/{}:{VERSION}", ORCHESTRATOR.package), archives })
}

/// Pushes archives that [`build`] wrote, on machines of one or more architectures.
pub fn push_archives(archives: &[PathBuf], destination: &Destination) -> Result<()> {
    push::ensure_skopeo()?;
    let read = |path: &PathBuf| {
        let image = Image::from_archive(&workspace::read(path)?);
        image.with_context(|| format!("{} is no archive from `cargo xtask images`", path.display()))
    };
    push::push(&archives.iter().map(read).collect::<Result<Vec<_>>>()?, destination)
}

/// Archives any static executable as `localhost/<its file name>:<tag>`.
pub fn pack(executable: &Path, tag: &str, output: &Path) -> Result<()> {
    let content = workspace::read(executable)?;
    let name = executable.file_name().and_then(|name| name.to_str()).context("the file's name is not UTF-8")?;
    binary::ensure_static(name, &content)?;
    workspace::write(output, &Image::new(name, tag, oci::own_architecture()?, &content, &[])?.archive()?)
}

fn save(image: &Image) -> Result<PathBuf> {
    let relative = format!("target/images/{}.tar", image.name);
    let archive = image.archive()?;
    let path = workspace::path(&relative);
    workspace::write(&path, &archive)?;
    println!("{relative}: {} bytes, as {}", archive.len(), image.local_reference());
    Ok(path)
}

fn pem(certificate: &[u8]) -> String {
    // 48 bytes fill PEM's line of 64 characters.
    let lines: String = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}
