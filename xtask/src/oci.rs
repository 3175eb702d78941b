//! Container images, in the OCI format. Nothing here depends on the clock or on the user, so the
//! same files always give the same bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::ARCH;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tar::EntryType;

const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const LAYOUT: File = File::data("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#);

/// The registry in the name of an image that was loaded from its archive.
pub(crate) const LOCAL_REGISTRY: &str = "localhost";

/// That of this machine, by the name that images and Kubernetes use.
pub(crate) fn own_architecture() -> Result<&'static str> {
    match ARCH {
        "x86_64" => Ok("amd64"),
        "aarch64" => Ok("arm64"),
        other => bail!("images cannot be built on {other}"),
    }
}

/// An image of one layer.
pub(crate) struct Image {
    pub(crate) name: String,
    tag: String,
    architecture: String,
    config: Blob,
    layer: Blob,
}

impl Image {
    /// An image that runs `executable` as `/<name>`, and not as root.
    pub(crate) fn new(name: &str, tag: &str, architecture: &str, executable: &[u8], data: &[File]) -> Result<Self> {
        let program = File { path: name, mode: 0o755, content: executable };
        let layer = Blob::new(LAYER, tar(&[&[program], data].concat())?);
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "created": "1970-01-01T00:00:00Z",
            "config": {"Entrypoint": [format!("/{name}")], "User": "1000:1000"},
            "rootfs": {"type": "layers", "diff_ids": [layer.digest]},
        });
        let config = Blob::json(CONFIG, &config);
        Ok(Self { name: name.into(), tag: tag.into(), architecture: architecture.into(), config, layer })
    }

    /// Reads what [`Self::archive`] wrote.
    pub(crate) fn from_archive(archive: &[u8]) -> Result<Self> {
        let mut files = untar(archive)?;
        let mut take = |path: &Value| {
            path.as_str().and_then(|path| files.remove(path)).with_context(|| format!("it lacks the file {path}"))
        };
        let listed: Value = serde_json::from_slice(&take(&"manifest.json".into())?)?;
        let config = Blob::new(CONFIG, take(&listed[0]["Config"])?);
        let layer = Blob::new(LAYER, take(&listed[0]["Layers"][0])?);
        let settings: Value = serde_json::from_slice(&config.content)?;
        ensure!(settings["rootfs"]["diff_ids"] == json!([layer.digest]), "its layer is not the one that it names");
        let architecture = settings["architecture"].as_str().context("it names no architecture")?.into();
        let reference = listed[0]["RepoTags"][0].as_str().and_then(|text| text.strip_prefix(LOCAL_REGISTRY));
        let (name, tag) = reference.and_then(|it| it.strip_prefix('/')?.split_once(':')).context("it has no name")?;
        Ok(Self { name: name.into(), tag: tag.into(), architecture, config, layer })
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
            LAYOUT,
            File::data("index.json", index.to_string().as_bytes()),
            File::data("manifest.json", docker.to_string().as_bytes()),
            File::data(&manifest.path(), &manifest.content),
            File::data(&self.config.path(), &self.config.content),
            File::data(&self.layer.path(), &self.layer.content),
        ])
    }
}

/// The images of one name, one for each architecture.
pub(crate) struct Index<'a> {
    /// With the tag.
    pub(crate) name: String,
    images: BTreeMap<&'a str, &'a Image>,
}

impl<'a> Index<'a> {
    /// The chart has one list of architectures for all images, so each index must have the same.
    pub(crate) fn group(images: &'a [Image]) -> Result<Vec<Self>> {
        let mut by_name = BTreeMap::<_, BTreeMap<_, _>>::new();
        for image @ Image { name, tag, architecture, .. } in images {
            let earlier = by_name.entry(format!("{name}:{tag}")).or_default().insert(architecture.as_str(), image);
            ensure!(earlier.is_none(), "there are two images {name}:{tag} for {architecture}");
        }
        for Image { architecture, .. } in images {
            if let Some((name, _)) = by_name.iter().find(|(_, images)| !images.contains_key(architecture.as_str())) {
                bail!("there is no image {name} for {architecture}");
            }
        }
        Ok(by_name.into_iter().map(|(name, images)| Self { name, images }).collect())
    }

    pub(crate) fn architectures(&self) -> Vec<&str> {
        self.images.keys().copied().collect()
    }

    /// An OCI layout whose one entry is the index.
    pub(crate) fn archive(&self) -> io::Result<Vec<u8>> {
        let index_of = |listed: Vec<Value>| json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": listed});
        let manifests = Vec::from_iter(self.images.values().map(|image| image.manifest()));
        let listed = self.images.keys().zip(&manifests).map(|(architecture, manifest)| {
            let mut descriptor = manifest.descriptor();
            descriptor["platform"] = json!({"os": "linux", "architecture": architecture});
            descriptor
        });
        let index = Blob::json(INDEX, &index_of(listed.collect()));
        let entry = index_of(vec![index.descriptor()]).to_string();

        let contents = self.images.values().flat_map(|image| [&image.config, &image.layer]);
        let blobs = BTreeMap::from_iter(contents.chain(&manifests).chain([&index]).map(|blob| (blob.path(), blob)));
        let mut files = vec![LAYOUT, File::data("index.json", entry.as_bytes())];
        files.extend(blobs.iter().map(|(path, blob)| File::data(path, &blob.content)));
        tar(&files)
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
    pub(crate) const fn data(path: &'a str, content: &'a [u8]) -> Self {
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

/// The content of each entry, by its path.
fn untar(archive: &[u8]) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.display().to_string();
        entry.read_to_end(files.entry(path).or_default())?;
    }
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image() -> Image {
        Image::new("game", "1.2", "amd64", b"code", &[File::data("etc/game/map", b"dunes")]).unwrap()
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
    fn an_archive_reads_back_as_the_same_image() {
        let archive = image().archive().unwrap();
        assert!(Image::from_archive(&archive).unwrap().archive().unwrap() == archive);
        assert!(Image::from_archive(&tar(&[LAYOUT]).unwrap()).is_err());
    }

    #[test]
    fn every_name_needs_one_image_of_each_architecture() {
        let group = |images: &[(&str, &str)]| {
            let images = Vec::from_iter(images.iter().map(|(name, cpu)| Image::new(name, "1", cpu, b"", &[]).unwrap()));
            Index::group(&images).map(|indexes| indexes.len()).map_err(|error| error.to_string())
        };
        let all = [("a", "amd64"), ("a", "arm64"), ("b", "amd64"), ("b", "arm64")];
        assert_eq!(group(&all), Ok(2));
        assert_eq!(group(&all[..3]).unwrap_err(), "there is no image b:1 for arm64");
        assert_eq!(group(&[all[0], all[0]]).unwrap_err(), "there are two images a:1 for amd64");
    }

    #[test]
    fn both_indexes_of_an_archive_lead_to_the_same_image() {
        let files = untar(&image().archive().unwrap()).unwrap();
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
