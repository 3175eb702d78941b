use std::{
    fs,
    iter::repeat_with,
    path::{Path, PathBuf},
    process::Command,
};

use k8s_openapi::api::core::v1::Secret;
use regatta_apiserver::wait::until;
use rustix::process::Signal;
use serde_json::json;
use tar::EntryType;
use tokio::{
    io::{AsyncReadExt, copy},
    net::{TcpListener, TcpStream},
};

use crate::{
    daemon::{Daemon, ORDINARY_USER, processes_naming},
    registry::{Image, Layer, PASSWORD, Registry},
    standalone::images::{assert_refused, create_pod, delete_pod, run},
    world::World,
};

const LAYER_BYTES: usize = 300_000;

/// As an ordinary user, who cannot remove all files as easily as root.
#[tokio::test]
#[ignore = "needs root, runc, skopeo and docker-registry"]
async fn each_is_named_and_leaves_nothing() {
    let mut daemon = Daemon::rootless();
    let registry = Registry::start().await;
    let noise =
        || Layer::new().file("noise", 0o644, Vec::from_iter(repeat_with(|| fastrand::u8(..)).take(LAYER_BYTES)));
    let whole = registry.push("game:1", &Image::new([noise()], json!({})));
    let (cutting, stalling) = (relay(&registry, Fault::Cut).await, relay(&registry, Fault::Stall).await);
    let log_in_at = |daemon: &Daemon, address: &str| {
        daemon.docker_login(&registry.login_file(PASSWORD).replace(&registry.address, address));
    };

    let world = daemon.start(&[]).await;
    too_few_ids_get_the_remedy(&daemon, &world).await;
    log_in_at(&daemon, &stalling);
    create_pod(&world, "killed", &format!("{stalling}/game:1"), json!({})).await;
    let store = daemon.path("data/node/images");
    until("the download has begun", async || files_in(&store).iter().any(|file| file.contains("put-blob"))).await;
    assert_ne!(processes_naming(&store), []);
    daemon.stop(Signal::KILL).await;
    until("skopeo is gone", async || processes_naming(&store).is_empty()).await;
    // The Pod would only begin to download again.
    daemon.docker_login("{}");
    let world = daemon.start(&[]).await;
    assert_leaves_nothing(&daemon, &world, "killed").await;

    let refuses = async |name, image: &str, phrases: &[&str]| {
        assert_refused(run(&world, name, image, json!({})).await, phrases);
        assert_leaves_nothing(&daemon, &world, name).await;
    };
    registry.create_secret(&world, "login", "wrong-password").await;
    refuses("password", &whole, &["ErrImagePull", "denies access", "imagePullSecrets"]).await;
    log_in_at(&daemon, &cutting);
    refuses("cut", &format!("{cutting}/game:1"), &["cut off"]).await;

    world.api::<Secret>().delete("login", &Default::default()).await.unwrap();
    registry.create_secret(&world, "login", PASSWORD).await;
    refuses("tag", &format!("{}/game:2", registry.address), &["no such repository or tag"]).await;
    let foreign = registry.push("foreign:1", &Image::new([noise()], json!({"architecture": "s390x"})));
    refuses("foreign", &foreign, &["not for this machine", "linux/s390x"]).await;

    let damaged = registry.push("damaged:1", &Image::new([noise()], json!({})));
    let mut layer = fs::read(registry.last_layer("damaged", "1")).unwrap();
    layer[LAYER_BYTES / 2] ^= 1;
    fs::write(registry.last_layer("damaged", "1"), layer).unwrap();
    refuses("damaged", &damaged, &["is damaged"]).await;

    // What is unpacked before the fault is hard to remove for an ordinary user.
    let locked = || Layer::new().owned_by(1000).folder("locked", 0o500).file("locked/file", 0o400, "");
    let climbing = Image::new([locked().file("../../../escaped", 0o644, "")], json!({}));
    refuses("climbing", &registry.push("climbing:1", &climbing), &["outside its root", "../../../escaped"]).await;
    let linking = Image::new([locked().entry(EntryType::Link, "link", 0, "../login.json", &[])], json!({}));
    refuses("linking", &registry.push("linking:1", &linking), &["outside its root"]).await;

    fs::write(daemon.path("notes.tar"), "not an archive\n".repeat(100)).unwrap();
    let archive = |name| format!("docker-archive:{}", daemon.path(name).display());
    refuses("notes", &archive("notes.tar"), &["not such an archive", "docker save"]).await;
    refuses("absent", &archive("absent.tar"), &["absent.tar", "No such file"]).await;

    shrink_disk(&daemon, &store, LAYER_BYTES / 2);
    refuses("full", &whole, &["disk of the data folder is full"]).await;
    assert!(!daemon.output().contains(PASSWORD) && !daemon.output().contains("wrong-password"));
}

/// The daemon must not have made its user namespace yet.
async fn too_few_ids_get_the_remedy(daemon: &Daemon, world: &World) {
    let image = Image::new([Layer::new().owned_by(70_000).file("file", 0o644, "")], json!({}));
    let range = fs::read(daemon.path("etc/subuid")).unwrap();

    fs::write(daemon.path("etc/subuid"), "").unwrap();
    let none = run(world, "none", &image.save(&daemon.path("one.tar")), json!({})).await;
    assert_refused(none, &["/etc/subuid", "sudo usermod --add-subuids 100000-165535", "ordinary`"]);
    delete_pod(world, "none").await;

    fs::write(daemon.path("etc/subuid"), range).unwrap();
    let few = run(world, "few", &image.save(&daemon.path("two.tar")), json!({})).await;
    assert_refused(few, &["70000:70000", "a larger range"]);
    assert_leaves_nothing(daemon, world, "few").await;
}

async fn assert_leaves_nothing(daemon: &Daemon, world: &World, pod: &str) {
    delete_pod(world, pod).await;
    let store = daemon.path("data/node/images");
    let as_mounted = PathBuf::from(format!("/proc/{}/root{}", daemon.pid(), store.display()));
    until(&format!("nothing is left of {pod}"), async || files_in(&as_mounted) == ["tmp"]).await;
}

/// The names of all files and folders beneath this one.
fn files_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .flat_map(|entry| [vec![entry.file_name().display().to_string()], files_in(&entry.path())].concat())
        .collect()
}

/// A rootless daemon has a mount namespace of its own, so the machine is not changed.
fn shrink_disk(daemon: &Daemon, folder: &Path, bytes: usize) {
    let mut mount = Command::new("nsenter");
    mount.args(["--mount", "--target", &daemon.pid().to_string(), "mount", "-t", "tmpfs", "tmpfs"]).arg(folder);
    assert!(mount.args(["-o", &format!("size={bytes},uid={ORDINARY_USER},mode=700")]).status().unwrap().success());
}

#[derive(Clone, Copy)]
enum Fault {
    Cut,
    Stall,
}

/// Gives the address of a relay to the registry, whose connections have the fault in the middle of a layer.
async fn relay(registry: &Registry, fault: Fault) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, upstream) = (listener.local_addr().unwrap().to_string(), registry.address.clone());
    tokio::spawn(async move {
        loop {
            let (mut client, _) = listener.accept().await.unwrap();
            let mut server = TcpStream::connect(&upstream).await.unwrap();
            tokio::spawn(async move {
                let ((mut requests, mut to_client), (answers, mut to_server)) = (client.split(), server.split());
                let answer = async {
                    let limit = LAYER_BYTES as u64 / 2;
                    let sent = copy(&mut answers.take(limit), &mut to_client).await;
                    if matches!(fault, Fault::Stall) && sent.is_ok_and(|sent| sent == limit) {
                        std::future::pending::<()>().await;
                    }
                };
                tokio::select! { _ = copy(&mut requests, &mut to_server) => {}, () = answer => {} }
            });
        }
    });
    address
}
