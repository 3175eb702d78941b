use std::{fs, process::Command};

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::Api;
use rustix::process::Signal;
use serde_json::json;
use tar::EntryType;

use crate::{
    daemon::Daemon,
    registry::{Image, Layer, PASSWORD, Registry},
    standalone::images::{assert_refused, create_pod, delete_pod, outcome, run},
    world::World,
};

#[tokio::test]
#[ignore = "needs root, runc, skopeo and docker-registry"]
async fn as_root() {
    let (registry, (daemon, world)) = (Registry::start().await, Daemon::started(&[]).await);
    registry.create_secret(&world, "login", PASSWORD).await;
    // Only the unpacking depends on the user.
    layers_are_applied_in_order_and_within_the_root(&daemon, &world, &registry).await;
}

#[tokio::test]
#[ignore = "needs root, runc, skopeo and docker-registry"]
async fn as_an_ordinary_user() {
    let mut daemon = Daemon::rootless();
    let registry = Registry::start().await;
    let world = daemon.start(&[]).await;
    registry.create_secret(&world, "login", PASSWORD).await;

    layers_are_applied_in_order_and_within_the_root(&daemon, &world, &registry).await;
    pods_share_one_download_and_always_follows_the_tag(&world, &registry).await;
    another_namespace_needs_a_login(&daemon, &world, &registry).await;
    an_archive_is_loaded_again_when_it_changes(&daemon, &world).await;

    let image = format!("{}/game:1", registry.address);
    drop(registry);
    daemon.stop(Signal::KILL).await;
    let world = daemon.start(&[]).await;
    assert_eq!(run(&world, "offline", &image, json!({})).await.unwrap(), "first\n");
    assert!(!daemon.output().contains(PASSWORD));
}

/// An image that prints this word.
fn saying(word: &str) -> Image {
    Image::new(
        [Layer::busybox().file("word", 0o644, format!("{word}\n"))],
        json!({"config": {"Cmd": ["cat", "/word"]}}),
    )
}

async fn layers_are_applied_in_order_and_within_the_root(daemon: &Daemon, world: &World, registry: &Registry) {
    let outside = daemon.path("outside");
    fs::create_dir(&outside).unwrap();
    let outside = outside.to_str().unwrap();
    let lower = Layer::busybox()
        .folder("./", 0o700)
        .file("t/gone/file", 0o644, "")
        .file("t/opaque/old", 0o644, "")
        .file("t/target/kept", 0o644, "")
        .symlink("t/was-link", "target")
        .file("t/was-folder/file", 0o644, "")
        .folder(outside, 0o755)
        .symlink("absolute", outside)
        .symlink("relative", &format!("../../../../../../../..{outside}"));
    let repeated = || Layer::new().file("t/repeated", 0o644, "");
    let upper = Layer::new()
        .file("t/.wh.gone", 0, "")
        .file("t/.wh.repeated", 0, "")
        .file("t/opaque/new", 0o644, "")
        .file("t/opaque/.wh..wh..opq", 0, "")
        .folder("t/was-link", 0o555)
        .file("t/was-link/.wh..wh..opq", 0, "")
        .file("absolute/one", 0o644, "")
        .file("relative/two", 0o644, "")
        .entry(EntryType::Char, "t/device", 0o666, "", &[])
        .owned_by(1000)
        .file("t/was-folder", 0o4750, "")
        .entry(EntryType::Link, "t/hard", 0o4750, "t/was-folder", &[]);
    let script =
        format!("id -u; find . | sort | xargs; stat -c '%a %u:%g %h' hard; stat -c %a /; ls {outside} | xargs");
    let config = json!({"config": {"Entrypoint": ["sh", "-c"], "Cmd": [script], "User": "game", "WorkingDir": "/t"}});
    let archive = Image::new([lower, repeated(), upper, repeated()], config).save(&daemon.path("layers.tar"));
    let image = registry.copy(&archive, "layers:1", &["--format=v2s2"]);

    let files = ". ./hard ./opaque ./opaque/new ./repeated ./target ./target/kept ./was-folder ./was-link";
    let expected = format!("1000\n{files}\n4750 1000:1000 2\n755\none two\n");
    assert_eq!(run(world, "layers", &image, json!({})).await.unwrap(), expected);
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    assert!(world.event::<Pod>("layers", "Pulling").await.contains(&image));
    assert!(world.event::<Pod>("layers", "Pulled").await.contains("sha256:"));
    daemon.printed(&format!("Pulled {image}")).await;
}

async fn pods_share_one_download_and_always_follows_the_tag(world: &World, registry: &Registry) {
    let pinned = registry.push("game:1", &saying("first"));
    let latest = registry.push("game", &saying("first"));
    let by_digest = format!("{pinned}@{}", registry.digest("game", "1"));
    let pods = [("a", &latest), ("b", &latest), ("c", &pinned), ("d", &by_digest)];
    for (name, image) in pods {
        create_pod(world, name, image, json!({})).await;
    }
    for (name, _) in pods {
        assert_eq!(outcome(world, name).await.unwrap(), "first\n");
    }
    assert_eq!(run(world, "checked-again", &latest, json!({})).await.unwrap(), "first\n");
    let layer = registry.last_layer("game", "1");
    let digits = layer.parent().unwrap().file_name().unwrap().display();
    assert_eq!(registry.log().matches(&format!("\"GET /v2/game/blobs/sha256:{digits} ")).count(), 1);

    registry.push("game:1", &saying("second"));
    registry.push("game", &saying("second"));
    assert_eq!(run(world, "moved", &latest, json!({})).await.unwrap(), "second\n");
    assert_eq!(run(world, "present", &pinned, json!({})).await.unwrap(), "first\n");
}

async fn another_namespace_needs_a_login(daemon: &Daemon, world: &World, registry: &Registry) {
    let namespace = serde_json::from_value(json!({"metadata": {"name": "other"}})).unwrap();
    Api::<Namespace>::all(world.client.clone()).create(&Default::default(), &namespace).await.unwrap();
    let other = World::new(world.client.clone(), "other", json!({}));

    let pinned = format!("{}/game:1", registry.address);
    assert_refused(run(&other, "stranger", &pinned, json!({})).await, &["denies access", "\"login\" does not exist"]);
    let never = run(&other, "never", &pinned, json!({"imagePullPolicy": "Never"})).await;
    assert_refused(never, &["ErrImageNeverPull"]);
    delete_pod(&other, "stranger").await;

    daemon.docker_login(&registry.login_file(PASSWORD));
    assert_eq!(run(&other, "logged-in", &format!("{}/game", registry.address), json!({})).await.unwrap(), "second\n");
}

async fn an_archive_is_loaded_again_when_it_changes(daemon: &Daemon, world: &World) {
    let oci = saying("third").save(&daemon.path("game.tar"));
    assert_eq!(run(world, "loaded", &oci, json!({})).await.unwrap(), "third\n");
    saying("fifth").save(&daemon.path("game.tar"));
    assert_eq!(run(world, "changed", &oci, json!({})).await.unwrap(), "fifth\n");

    let docker = format!("docker-archive:{}", daemon.path("my game.tar").display());
    assert!(Command::new("skopeo").args(["copy", "--quiet", &oci, &docker]).status().unwrap().success());
    assert_eq!(run(world, "saved", &docker, json!({})).await.unwrap(), "fifth\n");
    fs::remove_file(daemon.path("game.tar")).unwrap();
    assert_eq!(run(world, "removed", &oci, json!({})).await.unwrap(), "fifth\n");
}
