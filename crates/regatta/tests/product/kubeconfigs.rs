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

#[tokio::test]
async fn a_mistake_comes_with_its_file_its_cause_and_its_remedy() {
    let terminal = Terminal::new();
    let pair = |certificate| {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/certificates");
        format!("{{name: u, user: {{client-certificate: {folder}/{certificate}, client-key: {folder}/sha1.key}}}}")
    };
    let file = |context: &str, user: &str| {
        format!(
            "current-context: c\ncontexts: [{{name: c, context: {context}}}]\n\
             clusters: [{{name: c, cluster: {{server: 'https://api.invalid'}}}}]\nusers: [{user}]\n"
        )
    };
    let whole = "{cluster: c, user: u}";
    for (text, parts) in [
        (file(whole, &pair("v1.crt")), ["kubeconfig mine", "X.509 version 1", "signed again"]),
        (file(whole, "{name: null}"), ["mine:4: ", "this user has no `name`", "give it one"]),
        (file("{user: u}", ""), ["mine:2: ", "names no `cluster`", "add one"]),
        (file("{cluster: ''}", ""), ["kubeconfig mine", "names no `cluster`", "add one"]),
        (file("{cluster: d}", ""), ["kubeconfig mine", r#"no cluster "d""#, "correct the name"]),
        ("{\n  // production\n  \"kind\": \"Config\"\n}".into(), ["mine:2: ", "JSON has no comments", "remove"]),
        ("{\"kind\": \"Config\",\n// \"a\": 1,\n\"b\": 2}".into(), ["mine:2: ", "JSON has no comments", "remove"]),
    ] {
        terminal.write("mine", text);
        terminal.run("get fleets --kubeconfig mine").await.assert(1, &parts);
    }
}

#[tokio::test]
async fn what_other_tools_leave_empty_or_absent_is_passed_over() {
    let (daemon, _world) = Daemon::started(&[]).await;
    let mut kubeconfig = json!(Kubeconfig::read_from(daemon.kubeconfig()).unwrap());
    kubeconfig["contexts"][0]["context"]["namespace"] = "".into();
    let terminal = Terminal::new();
    terminal.write(".kube/config", "apiVersion: v1\nkind: Config\ncurrent-context: ''\ncontexts: null\n");
    terminal.write("mine", kubeconfig.to_string());
    let get_with = async |files| {
        let mut command = terminal.program(BINARY);
        command.args(["get", "fleets"]).env("KUBECONFIG", files);
        Ran::of(command).await
    };

    get_with(".kube/config:absent:mine").await.assert(0, &[]);
    get_with("absent").await.assert(1, &["cannot read the kubeconfig: absent"]);
    get_with("mine/unreadable:mine").await.assert(1, &["cannot read the kubeconfig: mine/unreadable"]);
    get_with(".kube/config").await.assert(1, &["has no current context"]);
    get_with("").await.assert(1, &["no `regatta up` runs here"]);
}

#[tokio::test]
async fn a_plug_in_runs_once_for_a_command_and_again_only_when_its_credential_has_expired() {
    let (daemon, _world) = Daemon::started(&[]).await;
    let mut kubeconfig = json!(Kubeconfig::read_from(daemon.kubeconfig()).unwrap());
    let token = kubeconfig["users"][0]["user"]["token"].take();
    let env = json!([{"name": "WHO", "value": "me"}]);
    kubeconfig["users"][0]["user"] = json!({"exec": {"command": "./log-in", "args": ["now"], "env": env}});
    let terminal = Terminal::new();
    terminal.write("config", kubeconfig.to_string());
    terminal.write_script("log-in", r#"echo "$WHO $1 $KUBERNETES_EXEC_INFO" >>runs; cat "answer-$(wc -l <runs)""#);
    let pem =
        |name| std::fs::read_to_string(format!("{}/tests/certificates/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let until = |time| json!({"token": token, "expirationTimestamp": time});

    for answers in [
        vec![json!({"token": token})],
        vec![until("2999-01-01T00:00:00Z")],
        vec![json!({"token": token, "clientCertificateData": pem("sha1.crt"), "clientKeyData": pem("sha1.key")})],
        vec![until("2001-01-01T00:00:00Z"), until("2999-01-01T00:00:00Z")],
    ] {
        let runs = terminal.write("runs", "");
        for (number, status) in (1..).zip(&answers) {
            terminal.write(&format!("answer-{number}"), json!({"status": status}).to_string());
        }
        terminal.ok("doctor --kubeconfig config").await;
        let runs = std::fs::read_to_string(runs).unwrap();
        assert_eq!(runs.lines().count(), answers.len(), "{runs}");
        assert!(runs.starts_with("me now {") && runs.contains(r#""interactive":false"#), "{runs}");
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
