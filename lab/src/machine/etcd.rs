//! One etcd with its defaults, which syncs each put before it answers. It is spared TLS.

use std::{
    path::Path,
    process::{Child, Command},
};

use anyhow::Result;

use super::client::{Call, Client};
use crate::up::{Up, free_addresses, spawn_with_log, wait_for_line};

/// The fields of `etcdserverpb.PutRequest` that a plain put has.
#[derive(prost::Message)]
struct PutRequest {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

pub(super) struct Etcd {
    process: Child,
    url: String,
}

impl Etcd {
    pub(super) fn beside(up: &Up, program: &Path) -> Result<Self> {
        let [url, peer] = free_addresses()?.map(|address| format!("http://{address}"));
        let mut command = Command::new(program);
        command.arg("--data-dir").arg(up.beside("etcd")).arg(format!("--initial-cluster=default={peer}"));
        command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
        command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
        let log = up.beside("etcd.log");
        let mut etcd = Self { process: spawn_with_log(&mut command, &log)?, url };
        wait_for_line(&mut etcd.process, &log, "ready to serve client requests")?;
        Ok(etcd)
    }

    pub(super) fn put(&self, client: &Client, key: &str, value: &[u8]) -> Result<Call> {
        client.grpc(&format!("{}/etcdserverpb.KV/Put", self.url), &PutRequest { key: key.into(), value: value.into() })
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        // It may have exited already.
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
