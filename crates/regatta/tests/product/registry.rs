//! Images of a test's own, and a real registry on loopback that asks for a password.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use regatta_apiserver::wait::eventually;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tar::{EntryType, Header};
use tempfile::TempDir;

use crate::{
    daemon::BINARY,
    world::{World, merged},
};

pub(crate) const USER: &str = "studio";
pub(crate) const PASSWORD: &str = "open-sesame";
/// Debian's `busybox-static` needs no libraries.
const BUSYBOX: &str = "/bin/busybox";

/// One layer of an image. Its entries belong to root, unless [`Layer::owned_by`] says otherwise.
pub(crate) struct Layer {
    tar: tar::Builder<Vec<u8>>,
    owner: u64,
}

impl Layer {
    pub(crate) fn new() -> Self {
        Self { tar: tar::Builder::new(Vec::new()), owner: 0 }
    }

    /// A shell, the common tools, `/tmp`, and the user `game` (1000) with the home `/home/game`.
    pub(crate) fn busybox() -> Self {
        let tools = run(Command::new(BUSYBOX).arg("--list"));
        let layer = Self::new().file("bin/busybox", 0o755, fs::read(BUSYBOX).unwrap());
        let tools = tools.lines().filter(|tool| *tool != "busybox");
        tools
            .fold(layer, |layer, tool| layer.symlink(&format!("bin/{tool}"), "busybox"))
            .file("etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\ngame:x:1000:1000::/home/game:/bin/sh\n")
            .file("etc/group", 0o644, "root:x:0:\ngame:x:1000:\n")
            .folder("tmp", 0o1777)
            .owned_by(1000)
            .folder("home/game", 0o700)
            .owned_by(0)
    }

    /// Sets the user and the group of the entries that follow.
    pub(crate) fn owned_by(self, owner: u64) -> Self {
        Self { owner, ..self }
    }

    pub(crate) fn file(self, path: &str, mode: u32, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, path, mode, "", content.as_ref())
    }

    pub(crate) fn folder(self, path: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, path, mode, "", &[])
    }

    pub(crate) fn symlink(self, path: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, path, 0o777, target, &[])
    }

    /// The paths are written as they are, so that they may be invalid.
    pub(crate) fn entry(mut self, kind: EntryType, path: &str, mode: u32, target: &str, content: &[u8]) -> Self {
        let mut header = Header::new_ustar();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(self.owner);
        header.set_gid(self.owner);
        header.set_size(content.len() as u64);
        header.set_cksum();
        self.tar.append(&header, content).unwrap();
        self
    }

    fn finish(self) -> Vec<u8> {
        self.tar.into_inner().unwrap()
    }
}

pub(crate) struct Image {
    layers: Vec<Vec<u8>>,
    configuration: Value,
}

impl Image {
    /// `changes` is merged into its configuration, as in `{"config": {"Cmd": ["sh"], "User": "game"}}`.
    pub(crate) fn new(layers: impl IntoIterator<Item = Layer>, changes: Value) -> Self {
        let layers: Vec<_> = layers.into_iter().map(Layer::finish).collect();
        let configuration = json!({
            "os": "linux",
            "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            "config": {"Env": ["PATH=/usr/local/bin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": layers.iter().map(|layer| sha256(layer)).collect::<Vec<_>>()},
        });
        Self { layers, configuration: merged(configuration, changes) }
    }

    /// Writes an OCI archive, and gives its name as an image.
    pub(crate) fn save(&self, path: &Path) -> String {
        let describe = |kind: &str, blob: &[u8]| {
            let kind = format!("application/vnd.oci.image.{kind}");
            json!({"mediaType": kind, "digest": sha256(blob), "size": blob.len()})
        };
        let configuration = self.configuration.to_string().into_bytes();
        let manifest = json!({
            "schemaVersion": 2,
            "config": describe("config.v1+json", &configuration),
            "layers": self.layers.iter().map(|layer| describe("layer.v1.tar", layer)).collect::<Vec<_>>(),
        });
        let manifest = manifest.to_string().into_bytes();
        let index = json!({"schemaVersion": 2, "manifests": [describe("manifest.v1+json", &manifest)]});

        let mut archive = Layer::new()
            .file("oci-layout", 0o644, r#"{"imageLayoutVersion":"1.0.0"}"#)
            .file("index.json", 0o644, index.to_string())
            .folder("blobs", 0o755)
            .folder("blobs/sha256", 0o755);
        for blob in self.layers.iter().chain([&configuration, &manifest]) {
            archive = archive.file(&format!("blobs/{}", sha256(blob).replace(':', "/")), 0o644, blob);
        }
        fs::write(path, archive.finish()).unwrap();
        format!("oci-archive:{}", path.display())
    }
}

/// An OCI archive of [`Layer::busybox`] and the `regatta` under test, which is its entrypoint. With the argument
/// `demo-game` it is the demo game. All tests share the file, which is made once for each build.
pub(crate) fn demo_archive() -> PathBuf {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR"));
    fs::create_dir_all(cache).unwrap();
    let lock = File::create(cache.join("demo-image.lock")).unwrap();
    lock.lock().unwrap();

    let (archive, stamp) = (cache.join("demo-image.tar"), cache.join("demo-image.stamp"));
    let binary = fs::metadata(BINARY).unwrap();
    let build = format!("{} {} {}", binary.len(), binary.mtime(), binary.mtime_nsec());
    if !fs::read_to_string(&stamp).is_ok_and(|stamped| stamped == build) {
        let draft = cache.join("demo-image.draft");
        run(Command::new("strip").arg("-o").arg(&draft).arg(BINARY));
        let game = Layer::new().file("usr/local/bin/regatta", 0o755, fs::read(&draft).unwrap());
        let linked = run(Command::new("ldd").arg(BINARY));
        let libraries = linked.split_whitespace().filter_map(|word| Some((word.strip_prefix('/')?, word)));
        let game = libraries.fold(game, |layer, (inside, path)| layer.file(inside, 0o755, fs::read(path).unwrap()));
        Image::new([Layer::busybox(), game], json!({"config": {"Entrypoint": ["regatta"]}})).save(&draft);
        fs::rename(draft, &archive).unwrap();
        fs::write(stamp, build).unwrap();
    }
    archive
}

/// Debian's `docker-registry`.
pub(crate) struct Registry {
    folder: TempDir,
    process: Child,
    /// As `127.0.0.1:PORT`.
    pub(crate) address: String,
}

impl Registry {
    pub(crate) async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("htpasswd"), run(Command::new("htpasswd").args(["-Bbn", "-C4", USER, PASSWORD]))).unwrap();
        let settings = json!({
            "version": "0.1",
            "http": {"addr": "127.0.0.1:0"},
            "storage": {"filesystem": {"rootdirectory": path("storage")}},
            "auth": {"htpasswd": {"realm": "test", "path": path("htpasswd")}},
        });
        fs::write(path("settings.yaml"), settings.to_string()).unwrap();
        let log = File::create(path("log")).unwrap();
        let mut serve = Command::new("docker-registry");
        serve.arg("serve").arg(path("settings.yaml")).stdout(log.try_clone().unwrap()).stderr(log);

        let mut registry = Self { process: serve.spawn().unwrap(), folder, address: String::new() };
        registry.address = eventually("the registry listens", async || {
            Some(registry.log().split_once("listening on ")?.1.split_once('"')?.0.to_owned())
        })
        .await;
        registry
    }

    /// Pushes as `name`, such as `game:1`, with gzip. It gives the image's whole name.
    pub(crate) fn push(&self, name: &str, image: &Image) -> String {
        self.copy(&image.save(&self.folder.path().join("pushed.tar")), name, &[])
    }

    /// Pushes [`demo_archive`]. Its layers stay uncompressed, which saves seconds.
    pub(crate) fn push_demo(&self, name: &str) -> String {
        self.copy(&format!("oci-archive:{}", demo_archive().display()), name, &["--preserve-digests"])
    }

    /// Pushes with these flags of `skopeo copy`.
    pub(crate) fn copy(&self, source: &str, name: &str, flags: &[&str]) -> String {
        let image = format!("{}/{name}", self.address);
        let mut copy = Command::new("skopeo");
        copy.args(["copy", "--dest-tls-verify=false", &format!("--dest-creds={USER}:{PASSWORD}")]).args(flags);
        run(copy.arg(source).arg(format!("docker://{image}")));
        image
    }

    /// What `docker login` would write.
    pub(crate) fn login_file(&self, password: &str) -> String {
        json!({"auths": {&self.address: {"auth": BASE64_STANDARD.encode(format!("{USER}:{password}"))}}}).to_string()
    }

    /// Makes a Secret for `imagePullSecrets`.
    pub(crate) async fn create_secret(&self, world: &World, name: &str, password: &str) {
        let secret = json!({
            "metadata": {"name": name},
            "type": "kubernetes.io/dockerconfigjson",
            "stringData": {".dockerconfigjson": self.login_file(password)},
        });
        world.post::<Secret>("", secret).await.unwrap();
    }

    /// It has a line for each request.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    /// The digest of the manifest that a tag names.
    pub(crate) fn digest(&self, repository: &str, tag: &str) -> String {
        let link = self.stored(&format!("repositories/{repository}/_manifests/tags/{tag}/current/link"));
        fs::read_to_string(link).unwrap()
    }

    /// The file from which an image's last layer is served.
    pub(crate) fn last_layer(&self, repository: &str, tag: &str) -> PathBuf {
        let manifest = fs::read(self.blob(&self.digest(repository, tag))).unwrap();
        let manifest: Value = serde_json::from_slice(&manifest).unwrap();
        self.blob(manifest["layers"].as_array().unwrap().last().unwrap()["digest"].as_str().unwrap())
    }

    fn blob(&self, digest: &str) -> PathBuf {
        let hex = digest.strip_prefix("sha256:").unwrap();
        self.stored(&format!("blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    fn stored(&self, path: &str) -> PathBuf {
        self.folder.path().join("storage/docker/registry/v2").join(path)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        // It may have ended already.
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn sha256(bytes: &[u8]) -> String {
    digest(&SHA256, bytes).as_ref().iter().fold("sha256:".to_owned(), |text, byte| format!("{text}{byte:02x}"))
}

fn run(command: &mut Command) -> String {
    let output = command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
