//! A headless Chromium, driven through its DevTools protocol.

use std::{env, fs, path::Path, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{SinkExt, StreamExt};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_websockets::{ClientBuilder, Message, WebSocketStream};

use crate::terminal::Running;

pub(super) struct Browser {
    socket: WebSocketStream<TcpStream>,
    session: Option<Value>,
    calls: u64,
    _process: Running,
    _profile: TempDir,
}

impl Browser {
    pub(super) async fn open(address: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut chromium = Command::new("chromium");
        chromium.args([
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--remote-debugging-port=0",
            "--no-proxy-server",
        ]);
        chromium.args(["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
        chromium.arg(format!("--user-data-dir={}", profile.path().display()));
        let mut process = Running::start(chromium);
        let line = process.printed(&["DevTools listening on "]).await;
        let uri: http::Uri = line.rsplit(' ').next().unwrap().parse().unwrap();
        let stream = TcpStream::connect(uri.authority().unwrap().as_str()).await.unwrap();
        let (socket, _) = ClientBuilder::from_uri(uri).connect_on(stream).await.unwrap();

        let mut browser = Self { socket, session: None, calls: 0, _process: process, _profile: profile };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"})).await["targetId"].take();
        let attachment = json!({"targetId": tab, "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attachment).await["sessionId"].take());
        let screen = json!({"width": 1400, "height": 960, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", screen).await;
        browser.call("Runtime.enable", json!({})).await;
        browser.call("Page.navigate", json!({"url": address})).await;
        browser
    }

    /// Any exception in the page fails the test.
    pub(super) async fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        self.session.iter().for_each(|session| call["sessionId"] = session.clone());
        self.socket.send(Message::text(call.to_string())).await.unwrap();
        loop {
            let mut message: Value =
                serde_json::from_slice(self.socket.next().await.unwrap().unwrap().as_payload()).unwrap();
            assert!(message["method"] != "Runtime.exceptionThrown" && message["error"].is_null(), "{message:#}");
            if message["id"] == self.calls {
                return message["result"].take();
            }
        }
    }

    pub(super) async fn eval(&mut self, script: &str) -> Value {
        let mut reply = self
            .call("Runtime.evaluate", json!({"expression": script, "returnByValue": true, "awaitPromise": true}))
            .await;
        assert!(reply["exceptionDetails"].is_null(), "{script}: {reply:#}");
        reply["result"]["value"].take()
    }

    /// Waits until the script has this value.
    pub(super) async fn comes_to(&mut self, script: &str, value: Value) {
        until(&format!("{script} is {value}"), async || self.eval(script).await == value).await;
    }

    /// Waits until a visible element has this text.
    pub(super) async fn shows(&mut self, selector: &str, text: &str) {
        let script = format!(
            "[...document.querySelectorAll({})].some((it) => it.checkVisibility() && it.innerText.includes({}))",
            json!(selector),
            json!(text)
        );
        until(&format!("{selector} shows {text:?}"), async || self.eval(&script).await == true).await;
    }

    /// Presses Tab until that element has the focus, so that it is shown to be in the keyboard's reach.
    pub(super) async fn tab_to(&mut self, id: &str) {
        for _ in 0..30 {
            if self.eval("document.activeElement.id").await == id {
                return;
            }
            self.press("Tab").await;
        }
        panic!("Tab does not reach #{id}");
    }

    pub(super) async fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            _ if key.len() == 1 => (0, key),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    /// Saves a picture, if `REGATTA_SCREENSHOTS` names a folder.
    pub(super) async fn screenshot(&mut self, name: &str) {
        let Some(folder) = env::var_os("REGATTA_SCREENSHOTS") else { return };
        let picture = self.call("Page.captureScreenshot", json!({})).await;
        let bytes = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        fs::write(Path::new(&folder).join(name).with_extension("png"), bytes).unwrap();
    }
}
