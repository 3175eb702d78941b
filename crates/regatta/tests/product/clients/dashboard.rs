use futures::{StreamExt, stream};
use regatta_api::{Fleet, GameServer, keys};
use regatta_apiserver::ApiServer;
use rustix::process::Signal;
use serde_json::json;

use super::browser::Browser;
use crate::{
    daemon::{BINARY, Daemon},
    terminal::{Ran, Running, Terminal},
    world::World,
};

const MARKUP: &str = "<img src=x onerror=alert(1)>";

async fn dashboard(terminal: &Terminal) -> (Running, String) {
    let mut dashboard = terminal.start("dashboard");
    let first_line = dashboard.printed(&[""]).await;
    assert!(first_line.starts_with("http://127.0.0.1:"), "{first_line}");
    (dashboard, first_line)
}

/// Presses a button by keyboard, types into its dialog, and confirms.
async fn act(browser: &mut Browser, button: &str, typed: &[&str], outcome: &str) {
    // The page learns of the user's rights after it has shown the Fleet.
    browser.comes_to(&format!("document.querySelector('#{button}').disabled"), json!(false)).await;
    browser.tab_to(button).await;
    browser.press("Enter").await;
    browser.shows("dialog", "arena?").await;
    for key in typed {
        browser.press(key).await;
    }
    browser.tab_to("confirm").await;
    browser.press("Enter").await;
    browser.shows("#outcome", outcome).await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn an_operator_sees_and_mends_a_fleet_by_keyboard() {
    let (daemon, world) = Daemon::started(&[]).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    let (server, address) = dashboard(&terminal).await;
    let mut browser = Browser::open(&address).await;
    browser.shows("#empty", "No Fleet yet").await;
    browser.screenshot("empty").await;

    terminal.write_script("good", &format!("echo '{MARKUP}'; exec {BINARY} demo-game"));
    terminal.ok("run --name arena --replicas 2 -- ./good").await;
    browser.shows("#fleets", "2 Ready").await;
    browser.shows("#log", MARKUP).await;
    browser.shows("#events", "can be allocated").await;

    browser.comes_to("document.querySelector('#allocate').disabled", json!(false)).await;
    browser.tab_to("allocate").await;
    browser.press("Enter").await;
    browser.shows("dialog", "Allocate from arena?").await;
    browser.screenshot("confirmation").await;
    browser.press("Escape").await;
    act(&mut browser, "scale", &["3"], "from 2 to 3").await;
    world.settles("arena", 3, 0).await;
    act(&mut browser, "allocate", &[], "Allocated arena-").await;
    world.settles("arena", 2, 1).await;
    act(&mut browser, "pause", &[], "paused").await;
    browser.shows("#pause", "Resume").await;
    act(&mut browser, "pause", &[], "resumed").await;

    world.autoscale("arena", json!({"type": "Buffer", "buffer": {"bufferSize": 3, "maxReplicas": 9}})).await;
    browser.shows("#decisions", "Scaled").await;
    terminal.write_script("bad", &format!("echo '{MARKUP}'; exit 3"));
    terminal.run("run --name arena -- ./bad").await.assert(3, &["degraded"]);
    browser.shows("#fleet-cause", MARKUP).await;
    browser.shows("#generations", "current, failed").await;
    assert_eq!(browser.eval("document.images.length").await, 0);
    let background = "getComputedStyle(document.body).backgroundColor";
    let by_day = browser.eval(background).await;
    let night = json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]});
    browser.call("Emulation.setEmulatedMedia", night).await;
    assert_ne!(browser.eval(background).await, by_day);
    browser.screenshot("degraded").await;
    browser.shows("#undo", "Undo to revision 1").await;
    act(&mut browser, "undo", &[], "revision 1").await;
    browser.shows("#fleet-standing", "Healthy").await;
    browser.comes_to("document.querySelector('#undo').hidden", json!(true)).await;

    daemon.signal(Signal::STOP);
    browser.shows("#stale", "does not answer").await;
    assert_eq!(browser.eval("document.querySelector('#scale').disabled").await, true);
    browser.screenshot("disconnected").await;
    daemon.signal(Signal::CONT);
    browser.shows("#freshness", "Live").await;
    drop(server);
    browser.shows("#stale", "Start it again").await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_token_is_offered_only_what_its_role_allows() {
    let (daemon, world) = Daemon::started(&["--address", "localhost"]).await;
    world.ready_fleet("arena", 1, world.demo_spec(json!({}))).await;
    let admin = Terminal::of(daemon.kubeconfig(), "default");
    let (_deploying, as_deployer) = dashboard(&admin.with_new_token("ci", "--role deploy").await).await;
    let (_viewing, as_viewer) = dashboard(&admin.with_new_token("support", "--role view").await).await;
    let enabled = "[...document.querySelectorAll('#fleet button:enabled')].map((button) => button.id)";

    let mut browser = Browser::open(&as_deployer).await;
    browser.shows("#freshness", "Live").await;
    browser.comes_to(enabled, json!(["scale", "pause", "undo"])).await;

    browser.call("Page.navigate", json!({"url": as_viewer})).await;
    browser.shows("header", "Read-only").await;
    browser.shows("#servers", "localhost:").await;
    browser.shows("#events", "can be allocated").await;
    assert_eq!(browser.eval(enabled).await, json!([]));
    browser.screenshot("read-only").await;

    admin.ok("token revoke support").await;
    browser.shows("#stale", "was revoked").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Chromium"]
async fn ten_thousand_servers_take_a_screenful_of_elements() {
    // No controller runs here, so the servers stay as they are written.
    let api = ApiServer::builder().crds(regatta_api::crds()).start().await.unwrap();
    let world = World::new(api.client(), "default", json!({"image": "arena:1"}));
    let spec = world.demo_spec(json!({}));
    world.create::<Fleet>("arena", json!({"replicas": 10_000, "template": {"spec": spec}})).await;
    let create = async |number: usize| {
        let node = number / 100;
        let state = if number.is_multiple_of(3) { "Ready" } else { "Allocated" };
        let status = json!({
            "state": state, "nodeName": format!("node-{node:02}"), "address": format!("192.0.2.{node}"),
            "ports": [{"port": 7000 + number % 100}], "counters": {"players": {"count": number % 3 * 3, "capacity": 8}},
        });
        let metadata = json!({"name": format!("arena-{number:04}"), "labels": {keys::FLEET: "arena"}});
        world.post::<GameServer>("", json!({"metadata": metadata, "spec": spec, "status": status})).await.unwrap();
    };
    stream::iter(0..10_000).for_each_concurrent(16, create).await;
    let kubeconfig = Terminal::new();
    let terminal = Terminal::of(kubeconfig.write("kubeconfig", api.kubeconfig()), "default");
    let (_server, address) = dashboard(&terminal).await;
    let mut browser = Browser::open(&address).await;
    browser.shows("#server-count", "10,000 in arena").await;
    browser.screenshot("crowded").await;

    browser.tab_to("servers").await;
    browser.press("End").await;
    browser.shows("#servers [aria-selected=true]", "arena-9999").await;
    assert!(browser.eval("document.querySelectorAll('#servers .row').length").await.as_u64().unwrap() < 50);

    world.patch::<GameServer>("arena-9999", json!({"status": {"counters": {"players": {"count": 7}}}})).await;
    browser.shows("#servers [aria-selected=true]", "7/8 players").await;
    for key in "/node-42 ready".split_inclusive(|_| true) {
        browser.press(key).await;
    }
    browser.shows("#server-count", "34 of 10,000").await;
}

#[tokio::test]
#[ignore = "needs curl"]
async fn the_dashboard_refuses_a_wrong_token_host_or_origin() {
    let (daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 0, world.demo_spec(json!({}))).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    let (_server, address) = dashboard(&terminal).await;
    let (site, token) = address.split_once('?').unwrap();
    let code = async |url: &str, flags: &[&str]| {
        let mut curl = terminal.program("curl");
        curl.args(["-s", "-o", "/dev/null", "-w", "%{http_code}", url]).args(flags);
        Ran::of(curl).await.out
    };
    let scale = format!("{site}api/action?action=scale&namespace=default&name=arena&replicas=1");

    assert_eq!(code(&address, &[]).await, "200");
    for url in [site.to_owned(), format!("{site}api/servers"), format!("{address}0")] {
        assert_eq!(code(&url, &[]).await, "403", "{url}");
    }
    assert_eq!(code(&scale, &["-XPOST"]).await, "403");
    let scale = format!("{scale}&{token}");
    for header in ["Host: example.test", "Origin: http://example.test"] {
        assert_eq!(code(&scale, &["-XPOST", "-H", header]).await, "403", "{header}");
    }
    assert_eq!(code(&scale, &[]).await, "404");
    assert_eq!(world.get::<Fleet>("arena").await.spec.replicas, Some(0));
}
