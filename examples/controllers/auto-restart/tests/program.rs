//! The program itself, as a process.
#![allow(clippy::unwrap_used)]

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
};

use regatta_apiserver::ApiServer;
use rustix::process::{Pid, Signal, kill_process};

#[tokio::test(flavor = "multi_thread")]
async fn it_serves_metrics_and_exits_with_zero_on_sigterm() {
    let api = ApiServer::builder().crds(regatta_api::crds()).listen(([127, 0, 0, 1], 0).into()).start().await.unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&kubeconfig, api.kubeconfig()).unwrap();
    let mut program = Command::new(env!("CARGO_BIN_EXE_auto-restart"));
    program.args(["--cooldown", "90s", "--listen", "127.0.0.1:0", "--kubeconfig"]).arg(kubeconfig.path());
    let mut process = program.stdout(Stdio::piped()).spawn().unwrap();

    let mut output = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut stream = TcpStream::connect(output.next().unwrap().unwrap().split('/').nth(2).unwrap()).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    stream.read_to_string(&mut page).unwrap();
    kill_process(Pid::from_child(&process), Signal::TERM).unwrap();

    assert_eq!(process.wait().unwrap().code(), Some(0));
    assert!(page.contains(r#"controller_runtime_max_concurrent_reconciles{controller="auto-restart"} 4"#), "{page}");
}
