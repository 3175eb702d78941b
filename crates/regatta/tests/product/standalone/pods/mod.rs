//! What a Pod gets on one machine. Each case runs as a plain process and in an image, as root and as an ordinary user.

mod isolation;
mod ports;
mod probes;
mod volumes;

use futures::join;
use regatta_api::GameServer;
use regatta_apiserver::wait::eventually;
use serde_json::{Value, json};

use super::script;
use crate::{
    daemon::Daemon,
    registry::{Image, Layer},
    world::{World, merged},
};

/// A daemon, and the image of its games.
struct Machine {
    daemon: Daemon,
    world: World,
    image: String,
}

impl Machine {
    async fn with_processes(mut daemon: Daemon) -> Self {
        Self { world: daemon.start(&[]).await, daemon, image: "local".into() }
    }

    async fn with_containers(daemon: Daemon) -> Self {
        let image = Image::new([Layer::busybox()], json!({})).save(&daemon.path("busybox.tar"));
        Self { image, ..Self::with_processes(daemon).await }
    }

    fn has_containers(&self) -> bool {
        self.image != "local"
    }

    /// The spec of a server that runs `text`, and stays. `container` and `pod` are merged into its template.
    fn spec(&self, text: &str, container: Value, pod: Value) -> Value {
        // A container's first process ignores SIGTERM unless it has a handler.
        let text = format!("trap exit TERM\n{text}\necho end; sleep 600 & wait");
        let spec = script(&text, merged(json!({"image": self.image}), container));
        merged(spec, json!({"template": {"spec": pod}}))
    }

    /// Starts such a server, and gives the lines that `text` printed.
    async fn run(&self, name: &str, text: &str, container: Value, pod: Value) -> Vec<String> {
        self.world.create::<GameServer>(name, self.spec(text, container, pod)).await;
        self.printed(name).await
    }

    async fn printed(&self, name: &str) -> Vec<String> {
        eventually(&format!("{name} has run its script"), async || {
            let server = self.world.get::<GameServer>(name).await;
            assert!(!server.state().is_final(), "{name} has ended: {:?}", server.metadata.annotations);
            let log = self.world.logs(name, "game").await;
            Some(log.strip_suffix("end\n")?.lines().map(str::to_owned).collect())
        })
        .await
    }
}

/// Volumes and other users are left out, since those take namespaces or root.
#[tokio::test]
async fn a_process_is_isolated_and_probed() {
    let machine = &Machine::with_processes(Daemon::new()).await;
    join!(isolation::a_game_sees_none_of_regattas_files(machine), probes::all(machine));
}

mod containers {
    use std::{
        env,
        fs::{self, Permissions},
        os::unix::fs::PermissionsExt,
    };

    use super::*;

    async fn every_case(machine: &Machine) {
        join!(isolation::all(machine), volumes::all(machine), probes::all(machine));
    }

    #[tokio::test]
    #[ignore = "needs root"]
    async fn a_process_of_root_keeps_every_promise() {
        let machine = &Machine::with_processes(Daemon::new()).await;
        join!(isolation::all(machine), volumes::all(machine), isolation::a_security_context_holds(machine));
    }

    #[tokio::test]
    #[ignore = "needs root"]
    async fn a_process_of_an_ordinary_user_keeps_every_promise() {
        every_case(&Machine::with_processes(Daemon::rootless()).await).await;
    }

    #[tokio::test]
    #[ignore = "needs root, runc, pasta and skopeo"]
    async fn a_crash_ends_its_server_before_the_container_is_removed() {
        let mut daemon = Daemon::new();
        let path = env::var("PATH").unwrap();
        let runc = daemon.path("bin/runc");
        fs::create_dir(daemon.path("bin")).unwrap();
        let slow_to_delete = format!("#!/bin/sh\nPATH='{path}'\n[ \"$5\" = delete ] && sleep 600\nexec runc \"$@\"\n");
        fs::write(&runc, slow_to_delete).unwrap();
        fs::set_permissions(runc, Permissions::from_mode(0o755)).unwrap();
        let mut command = daemon.command(&[]);
        command.env("PATH", format!("{}:{path}", daemon.path("bin").display()));
        daemon.spawn(command);
        daemon.printed("Regatta is up").await;
        let world = daemon.connect().await;
        let image = Image::new([Layer::busybox()], json!({})).save(&daemon.path("busybox.tar"));

        world.create::<GameServer>("crashing", script("exit 3", json!({"image": image}))).await;

        assert!(world.event::<GameServer>("crashing", "Unhealthy").await.contains("exited with code 3"));
    }

    #[tokio::test]
    #[ignore = "needs root, runc, pasta and skopeo"]
    async fn a_container_of_root_keeps_every_promise() {
        let machine = &Machine::with_containers(Daemon::new()).await;
        join!(
            every_case(machine),
            ports::forwards_both_protocols(machine),
            isolation::a_security_context_holds(machine)
        );
    }

    #[tokio::test]
    #[ignore = "needs root, runc, pasta and skopeo"]
    async fn a_container_of_an_ordinary_user_keeps_every_promise() {
        let machine = &Machine::with_containers(Daemon::rootless()).await;
        join!(
            every_case(machine),
            ports::forwards_both_protocols(machine),
            isolation::a_security_context_holds(machine)
        );
    }
}
