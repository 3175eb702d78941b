//! How commands read a kubeconfig, and reach the API that it names.

use std::{net::SocketAddr, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};

use crate::{
    daemon::{BINARY, Daemon},
    terminal::{Ran, Terminal},
};

const SECRET: &str = "made-up-secret-0123456789";

#[tokio::test]
async fn no_command_quotes_a_credential_whatever_is_wrong_with_it() {
    // Nothing here gets as far as a request.
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let terminal = Terminal::new();
    terminal.write_script("fails", &format!("echo {SECRET}; echo log in first >&2; exit 1"));
    terminal.write_script("garbles", &format!("echo 'status: {{token: {SECRET}'"));
    terminal.write_script(
        "expires",
        &format!(
            r#"[ -e once ] && echo 'status: {SECRET}' && exit; touch once
        echo '{{"status": {{"token": "t", "expirationTimestamp": "2001-01-01T00:00:00Z"}}}}'"#
        ),
    );
    let one_line = BASE64_STANDARD.encode(format!("-----BEGIN PRIVATE KEY----- {SECRET}\n"));
    for (user, cause) in [
        (format!("\n    token: {SECRET}\n   username: me"), "config:8: "),
        (SECRET.into(), "config:6: expected mapping"),
        (format!("{{exec: {{interactiveMode: {SECRET}}}}}"), "unknown variant, expected"),
        (format!("{{tokenFile: {SECRET}}}"), "`tokenFile`"),
        (format!("{{client-certificate-data: AAAA, client-key: {SECRET}}}"), "`client-key`"),
        (format!("{{client-certificate-data: AAAA, client-key-data: {one_line}}}"), "not valid PEM"),
        ("{exec: {command: ./fails}}".into(), "log in first"),
        ("{exec: {command: ./garbles}}".into(), "no ExecCredential"),
        ("{exec: {command: ./expires}}".into(), "no ExecCredential"),
    ] {
        let url = format!("https://me:{SECRET}@{}", server.local_addr().unwrap());
        let text = format!(
            "current-context: c\ncontexts: [{{name: c, context: {{cluster: c, user: u}}}}]\n\
             clusters: [{{name: c, cluster: {{server: '{url}', insecure-skip-tls-verify: true}}}}]\n\
             users:\n- name: u\n  user: {user}\n"
        );
        let file = terminal.write("config", text);
        for command in ["get fleets", "preflight"] {
            // It may not exist.
            _ = std::fs::remove_file(terminal.home().join("once"));
            let ran = terminal.run(&format!("{command} --kubeconfig {}", file.display())).await;
            ran.assert(1, &[cause]);
            assert!(!format!("{ran:?}").contains("0123"), "{ran:#?}");
        }
    }
}

/// An HTTP proxy that leads to one place whatever it is asked for, and notes the lines of each request.
async fn proxy_to(upstream: SocketAddr) -> (SocketAddr, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let lines = Arc::new(Mutex::new(Vec::new()));
    let noted = lines.clone();
    tokio::spawn(async move {
        loop {
            let mut head = BufReader::new(listener.accept().await.unwrap().0).lines();
            while let Some(line) = head.next_line().await.unwrap().filter(|line| !line.is_empty()) {
                noted.lock().push(line);
            }
            let mut client = head.into_inner();
            let mut server = TcpStream::connect(upstream).await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        }
    });
    (address, lines)
}

#[tokio::test]
async fn proxies_are_used_as_kubectl_uses_them() {
    let (daemon, _world) = Daemon::started(&[]).await;
    let original = json!(Kubeconfig::read_from(daemon.kubeconfig()).unwrap());
    let api = original["clusters"][0]["cluster"]["server"].as_str().unwrap().trim_start_matches("https://");
    let (proxy, seen) = proxy_to(api.parse().unwrap()).await;
    let terminal = Terminal::new();
    let lines_at_proxy = async |cluster, variables: &[(&str, &str)]| {
        let mut kubeconfig = original.clone();
        json_patch::merge(&mut kubeconfig["clusters"][0]["cluster"], &cluster);
        let mut command = terminal.program(BINARY);
        command.args(["get", "fleets"]).env("KUBECONFIG", terminal.write("config", kubeconfig.to_string()));
        command.envs(variables.iter().copied());
        Ran::of(command).await.assert(0, &[]);
        std::mem::take(&mut *seen.lock()).join("\n")
    };
    let with_password = format!("me:p%40ss@{proxy}");
    let variables = [("HTTPS_PROXY", with_password.as_str()), ("NO_PROXY", "other.invalid,")];

    assert_eq!(lines_at_proxy(json!({}), &variables).await, "");

    let behind_proxy = json!({"server": "https://api.invalid:6443", "tls-server-name": "localhost"});
    let lines = lines_at_proxy(behind_proxy, &variables).await;
    assert!(lines.starts_with("CONNECT api.invalid:6443 ") && lines.contains(&BASE64_STANDARD.encode("me:p@ss")));

    let lines = lines_at_proxy(json!({"proxy-url": format!("http://{proxy}")}), &[("NO_PROXY", "*")]).await;
    assert!(lines.starts_with(&format!("CONNECT {api} ")), "{lines}");
}
