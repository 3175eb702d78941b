//! Pushing images to a registry, with skopeo.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::destination::Destination;
use crate::oci::{Image, Index};
use crate::{command, workspace};

pub(super) fn ensure_skopeo() -> Result<()> {
    command::read(workspace::command("skopeo").arg("--version")).context("pushing needs skopeo; install it first")?;
    Ok(())
}

/// The images of one name go as one index, so that a node pulls that of its own architecture.
pub(super) fn push(images: &[Image], destination: &Destination) -> Result<()> {
    for index in Index::group(images)? {
        let archive = tempfile::NamedTempFile::new().context("cannot make a temporary file")?;
        workspace::write(archive.path(), &index.archive()?)?;
        let name = &index.name;
        command::run(&mut copy(archive.path(), destination, name))
            .with_context(|| format!("cannot push {destination}/{name}"))?;
        println!("pushed {destination}/{name}, for {}", index.architectures().join(" and "));
    }
    Ok(())
}

fn copy(archive: &Path, destination: &Destination, name: &str) -> Command {
    let mut skopeo = workspace::command("skopeo");
    skopeo.args(["copy", "--quiet", "--all"]);
    // As with Docker, a registry on this machine may speak plain HTTP.
    if destination.is_loopback() {
        skopeo.arg("--dest-tls-verify=false");
    }
    skopeo.arg(format!("oci-archive:{}", archive.display())).arg(format!("docker://{destination}/{name}"));
    skopeo
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;
    use std::process::{Child, Stdio};
    use std::{fs, thread};

    use serde_json::{Value, json};

    use super::*;

    struct Registry(Child);

    impl Drop for Registry {
        fn drop(&mut self) {
            self.0.kill().unwrap();
            self.0.wait().unwrap();
        }
    }

    /// Also gives its address.
    fn start_registry(folder: &Path) -> (Registry, String) {
        let config = folder.join("config.yaml");
        let settings = json!({"version": 0.1, "storage": {"inmemory": {}}, "http": {"addr": "127.0.0.1:0"}});
        fs::write(&config, settings.to_string()).unwrap();
        let mut command = Command::new("docker-registry");
        command.arg("serve").arg(config).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut registry = Registry(command.spawn().unwrap());
        let mut log = BufReader::new(registry.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let address = log.find_map(|line| Some(line.split_once("listening on ")?.1.split('"').next()?.to_owned()));
        thread::spawn(move || log.count());
        (registry, address.unwrap())
    }

    #[test]
    #[ignore = "needs skopeo and docker-registry"]
    fn each_architecture_finds_its_own_image_under_one_name() {
        let folder = tempfile::tempdir().unwrap();
        let (_registry, address) = start_registry(folder.path());
        let archives = ["amd64", "arm64"].map(|architecture| {
            let path = folder.path().join(architecture);
            let image = Image::new("game", "1.2", architecture, architecture.as_bytes(), &[]).unwrap();
            fs::write(&path, image.archive().unwrap()).unwrap();
            path
        });

        crate::images::push_archives(&archives, &format!("{address}/studio").parse().unwrap()).unwrap();

        for architecture in ["amd64", "arm64"] {
            let mut skopeo = Command::new("skopeo");
            skopeo.args(["--override-arch", architecture, "inspect", "--config", "--tls-verify=false"]);
            let config = command::read(skopeo.arg(format!("docker://{address}/studio/game:1.2"))).unwrap();
            assert_eq!(serde_json::from_str::<Value>(&config).unwrap()["architecture"], architecture);
        }
    }

    /// A proxy on loopback hears which host is asked for, and passes nothing on.
    #[test]
    #[ignore = "needs skopeo"]
    fn docker_io_means_docker_hubs_registry() {
        let folder = tempfile::tempdir().unwrap();
        let archive = folder.path().join("game.tar");
        fs::write(&archive, Image::new("game", "1.2", "amd64", b"code", &[]).unwrap().archive().unwrap()).unwrap();
        let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut skopeo = copy(&archive, &"docker.io/studio".parse().unwrap(), "game:1.2");
        skopeo.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", folder.path());
        skopeo.env("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap()));
        let (sender, heard) = std::sync::mpsc::channel();
        thread::spawn(move || {
            let (stream, _) = proxy.accept().unwrap();
            sender.send(BufReader::new(&stream).lines().next().unwrap().unwrap()).unwrap();
        });

        assert!(!skopeo.output().unwrap().status.success());
        assert_eq!(heard.try_recv().unwrap(), "CONNECT registry-1.docker.io:443 HTTP/1.1");
    }
}
