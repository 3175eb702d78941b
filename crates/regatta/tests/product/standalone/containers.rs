//! A manifest that was written for Kubernetes, on one machine.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::Ipv4Addr,
    process::{Child, Command, Stdio},
};

use kube::ResourceExt;
use regatta_api::{Fleet, GameServer, GameServerState};
use regatta_apiserver::wait::{eventually, until};
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    daemon::Daemon,
    registry::{PASSWORD, Registry},
    world::{assert_answers, tell},
};

/// A player on another machine: a shell in a network namespace, which goes with it.
struct RemotePlayer {
    shell: Child,
    address: Ipv4Addr,
    /// This machine's address on the link between the two.
    server_address: Ipv4Addr,
}

impl RemotePlayer {
    /// `number` tells the links of tests that run together apart.
    fn new(number: u16) -> Self {
        let [server_address, address] = [1, 2].map(|host| Ipv4Addr::new(198, 18, (number / 128 % 256) as u8, host));
        let mut shell = Command::new("unshare");
        shell.args(["--net", "bash", "-e"]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut player = Self { shell: shell.spawn().unwrap(), address, server_address };
        let pid = player.run("echo $$");
        let link = format!("regatta{number}");
        let connect = format!(
            "ip link add {link} type veth peer name eth0 netns {pid}
            ip address add {server_address}/30 dev {link}; ip link set {link} up"
        );
        assert!(Command::new("sh").args(["-ec", &connect]).status().unwrap().success());
        player.run(&format!("ip address add {address}/30 dev eth0; ip link set eth0 up; echo"));
        player
    }

    /// Gives the one line that the command prints.
    fn run(&mut self, command: &str) -> String {
        writeln!(self.shell.stdin.as_mut().unwrap(), "{command}").unwrap();
        BufReader::new(self.shell.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
    }

    fn tell(&mut self, server: &GameServer, message: &str) -> String {
        let status = server.status.as_ref().unwrap();
        let socket = format!("/dev/udp/{}/{}", status.address, status.ports[0].port);
        self.run(&format!("exec 3<>{socket}; echo {message} >&3; timeout 60 head -n 1 <&3"))
    }
}

impl Drop for RemotePlayer {
    fn drop(&mut self) {
        // Waiting closes its input, and then it exits.
        _ = self.shell.wait();
    }
}

/// Each with its name.
fn children_of(supervisor: Pid) -> Vec<(Pid, String)> {
    let pid = supervisor.as_raw_pid();
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
    let named = |child: &str| {
        Some((Pid::from_raw(child.parse().ok()?)?, fs::read_to_string(format!("/proc/{child}/comm")).ok()?))
    };
    children.split_whitespace().filter_map(named).collect()
}

fn is_gone(pid: Pid) -> bool {
    !fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).is_ok_and(|line| !line.is_empty())
}

async fn a_match_lives_through_every_kill_but_its_own(mut daemon: Daemon) {
    let registry = Registry::start().await;
    let example = include_str!("../../../../../examples/cluster-fleet.yaml");
    let manifest = example.replace("localhost/regatta:0.1.0", &registry.push_demo("regatta:0.1.0"));
    assert!(manifest.contains(&registry.address));
    fs::write(daemon.path("fleet.yaml"), manifest).unwrap();
    daemon.docker_login(&registry.login_file(PASSWORD));
    let mut player = RemotePlayer::new(*daemon.ports.start());
    let flags = ["--address", &player.server_address.to_string()];
    let world = daemon.start(&flags).await;

    let mut apply = daemon.program();
    apply.args(["apply", "-f"]).arg(daemon.path("fleet.yaml")).env("KUBECONFIG", daemon.kubeconfig());
    let applied = apply.output().unwrap();
    assert!(applied.status.success() && !String::from_utf8_lossy(&applied.stderr).contains("warning"), "{applied:?}");
    world.settles("arena", 3, 0).await;
    let server = world.allocate("arena").await;
    let name = server.name_any();
    assert_eq!(player.tell(&server, "hello"), format!("{name} heard: hello"));
    until("the game has seen the player's own address", async || {
        world.logs(&name, "game").await.contains(&format!("\n{}:", player.address))
    })
    .await;

    daemon.stop(Signal::KILL).await;
    assert_eq!(player.tell(&server, "alone"), format!("{name} heard: alone"));
    let world = daemon.start(&flags).await;
    world.settles("arena", 2, 1).await;
    assert_eq!(tell(&server, "LABEL map dust").await, format!("{name} heard: LABEL map dust"));
    until("the SDK works", async || world.get::<GameServer>(&name).await.labels().contains_key("agones.dev/sdk-map"))
        .await;

    let supervisors = daemon.supervisors();
    let is_pasta = |(_, name): &(Pid, String)| name.starts_with("pas");
    for supervisor in &supervisors {
        let (pasta, _) = children_of(*supervisor).into_iter().find(is_pasta).unwrap();
        kill_process(pasta, Signal::KILL).unwrap();
    }
    let port = server.status.as_ref().unwrap().ports[0].port;
    let restarted = async || world.logs(&name, "agones-gameserver-sidecar").await.contains("is started again");
    until("pasta is started again", restarted).await;
    let socket = tokio::net::UdpSocket::bind("0.0.0.0:0").await.unwrap();
    eventually("the network is back", async || {
        socket.send_to(b"ping", (player.server_address, port)).await.unwrap();
        socket.try_recv(&mut [0; 64]).ok()
    })
    .await;
    assert_answers(&server).await;
    assert_eq!(world.get::<GameServer>(&name).await.state(), GameServerState::Allocated);

    let children: Vec<_> = supervisors.iter().flat_map(|supervisor| children_of(*supervisor)).collect();
    supervisors.iter().for_each(|supervisor| kill_process(*supervisor, Signal::KILL).unwrap());
    world.gone::<GameServer>(&name).await;
    until("the containers and their networks are gone", async || children.iter().all(|(pid, _)| is_gone(*pid))).await;
    world.api::<Fleet>().delete("arena", &Default::default()).await.unwrap();
    until("the folders are gone", async || fs::read_dir(daemon.path("data/node/pods")).unwrap().count() == 0).await;
}

#[tokio::test]
#[ignore = "needs root, runc, pasta, skopeo and docker-registry"]
async fn the_clusters_example_runs_as_root() {
    a_match_lives_through_every_kill_but_its_own(Daemon::new()).await;
}

#[tokio::test]
#[ignore = "needs root, runc, pasta, skopeo and docker-registry"]
async fn the_clusters_example_runs_as_an_ordinary_user() {
    a_match_lives_through_every_kill_but_its_own(Daemon::rootless()).await;
}
