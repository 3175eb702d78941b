//! Container images, in the OCI format. Nothing here depends on the clock or on the user, so the
//! same files always give the same bytes.

use std::collections::BTreeSet;
use std::env::consts::ARCH;
use std::io;
use std::path::Path;

use anyhow::{Result, bail};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tar::EntryType;

const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// The registry in the name of an image that was loaded from its archive.
pub(crate) const LOCAL_REGISTRY: &str = "localhost";

/// An image of one layer.
pub(crate) struct Image {
    pub(crate) name: String,
    tag: String,
    config: Blob,
    layer: Blob,
}

impl Image {
    /// An image that runs `executable` as `/<name>`, and not as root.
    pub(crate) fn new(name: &str, tag: &str, executable: &[u8], data: &[File]) -> Result<Self> {
        let architecture = match ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => bail!("images cannot be built on {other}"),
        };
        let program = File { path: name, mode: 0o755, content: executable };
        let layer = Blob::new(LAYER, tar(&[&[program], data].concat())?);
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "created": "1970-01-01T00:00:00Z",
            "config": {"Entrypoint": [format!("/{name}")], "User": "1000:1000"},
            "rootfs": {"type": "layers", "diff_ids": [layer.digest]},
        });
        Ok(Self { name: name.into(), tag: tag.into(), config: Blob::json(CONFIG, &config), layer })
    }

    /// The name that the image has once its archive is loaded.
    pub(crate) fn local_reference(&self) -> String {
        format!("{LOCAL_REGISTRY}/{}:{}", self.name, self.tag)
    }

    fn manifest(&self) -> Blob {
        let config = self.config.descriptor();
        let layer = self.layer.descriptor();
        Blob::json(MANIFEST, &json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]}))
    }

    /// An OCI layout, plus the `manifest.json` that older Docker reads instead.
    pub(crate) fn archive(&self) -> io::Result<Vec<u8>> {
        let manifest = self.manifest();
        let reference = self.local_reference();
        let mut listed = manifest.descriptor();
        listed["annotations"] =
            json!({"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": self.tag});
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": [listed]});
        let docker = json!([{"Config": self.config.path(), "Layers": [self.layer.path()], "RepoTags": [reference]}]);
        tar(&[
            File::data("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#),
            File::data("index.json", index.to_string().as_bytes()),
            File::data("manifest.json", docker.to_string().as_bytes()),
            File::data(&manifest.path(), &manifest.content),
            File::data(&self.config.path(), &self.config.content),
            File::data(&self.layer.path(), &self.layer.content),
        ])
    }
}

/// Content that is known by its hash.
struct Blob {
    media_type: &'static str,
    digest: String,
    content: Vec<u8>,
}

impl Blob {
    fn new(media_type: &'static str, content: Vec<u8>) -> Self {
        let hex: String = digest(&SHA256, &content).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Self { media_type, digest: format!("sha256:{hex}"), content }
    }

    fn json(media_type: &'static str, value: &Value) -> Self {
        Self::new(media_type, value.to_string().into_bytes())
    }

    fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.content.len()})
    }

    fn path(&self) -> String {
        format!("blobs/{}", self.digest.replace(':', "/"))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct File<'a> {
    path: &'a str,
    mode: u32,
    content: &'a [u8],
}

impl<'a> File<'a> {
    /// A file that anyone may read. The path has no leading slash.
    pub(crate) fn data(path: &'a str, content: &'a [u8]) -> Self {
        Self { path, mode: 0o644, content }
    }
}

fn tar(files: &[File]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut append = |kind, path: &Path, mode, content: &[u8]| {
        let mut header = tar::Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content)
    };
    // Runtimes disagree on the mode of a folder that is only implied.
    let folders: BTreeSet<_> = files.iter().flat_map(|file| Path::new(file.path).ancestors().skip(1)).collect();
    for folder in folders.into_iter().filter(|folder| !folder.as_os_str().is_empty()) {
        append(EntryType::Directory, folder, 0o755, &[])?;
    }
    for file in files {
        append(EntryType::Regular, Path::new(file.path), file.mode, file.content)?;
    }
    archive.into_inner()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::io::Read;

    use super::*;

    fn image() -> Image {
        Image::new("game", "1.2", b"code", &[File::data("etc/game/map", b"dunes")]).unwrap()
    }

    #[test]
    fn the_layer_holds_the_files_with_no_trace_of_who_packed_them_or_when() {
        let image = image();
        let mut layer = tar::Archive::new(&*image.layer.content);
        let listing = layer.entries().unwrap().map(|entry| {
            let header = entry.unwrap().header().clone();
            assert_eq!([header.uid(), header.gid(), header.mtime()].map(Result::unwrap), [0; 3]);
            format!("{:o} {}", header.mode().unwrap(), header.path().unwrap().display())
        });
        assert_eq!(listing.collect::<Vec<_>>(), ["755 etc", "755 etc/game", "755 game", "644 etc/game/map"]);
    }

    #[test]
    fn both_indexes_of_an_archive_lead_to_the_same_image() {
        let archive = image().archive().unwrap();
        let mut files = BTreeMap::new();
        for mut entry in tar::Archive::new(&*archive).entries().unwrap().map(Result::unwrap) {
            let path = entry.path().unwrap().display().to_string();
            entry.read_to_end(files.entry(path).or_default()).unwrap();
        }
        let json = |path: &str| serde_json::from_slice::<Value>(&files[path]).unwrap();
        let path = |descriptor: &Value| descriptor["digest"].as_str().unwrap().replace("sha256:", "blobs/sha256/");

        let manifest = json(&path(&json("index.json")["manifests"][0]));
        let config = path(&manifest["config"]);
        let layer = path(&manifest["layers"][0]);
        assert_eq!(
            json("manifest.json"),
            json!([{"Config": config, "Layers": [layer], "RepoTags": ["localhost/game:1.2"]}])
        );
        assert_eq!(json(&config)["config"], json!({"Entrypoint": ["/game"], "User": "1000:1000"}));
        assert_eq!(json(&config)["rootfs"]["diff_ids"][0], Blob::new(LAYER, files[&layer].clone()).digest);
    }
}
