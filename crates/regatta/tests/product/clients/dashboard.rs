//! What the dashboard answers to others than its page. The page's own tests are in `tests/dashboard`.

use regatta_api::Fleet;
use serde_json::json;

use crate::{
    daemon::Daemon,
    terminal::{Ran, Terminal},
};

#[tokio::test]
#[ignore = "needs curl"]
async fn the_dashboard_refuses_a_wrong_token_host_or_origin() {
    let (daemon, world) = Daemon::started(&[]).await;
    world.ready_fleet("arena", 0, world.demo_spec(json!({}))).await;
    let terminal = Terminal::of(daemon.kubeconfig(), "default");
    let mut dashboard = terminal.start("dashboard");
    let address = dashboard.printed(&[""]).await;
    assert!(address.starts_with("http://127.0.0.1:"), "{address}");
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
