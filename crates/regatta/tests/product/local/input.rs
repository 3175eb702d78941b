use std::{fs, time::Duration};

use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{io::AsyncReadExt, net::TcpStream, time::timeout};

use super::LocalSdk;

fn serve(content: impl AsRef<[u8]>) -> (LocalSdk, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    (LocalSdk::start(&["--local", "--file", file.path().to_str().unwrap()], &[]), file)
}

#[tokio::test]
async fn the_server_is_found_in_a_list_that_powershell_saved() {
    let text = "\u{feff}---\r\nkind: List\r\nitems:\r\n- kind: ConfigMap\r\n- kind: GameServer\r\n  metadata: {name: mine}\r\n";
    let (sdk, _file) = serve(Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_eq!(sdk.game().await.server().await["object_meta"]["name"], "mine");
}

#[tokio::test]
async fn capacities_come_from_the_spec_unless_the_status_has_its_own() {
    let spec =
        "{players: {initialCapacity: 6}, counters: {rooms: {capacity: 4}, wins: {}}, lists: {maps: {values: [a]}}}";
    let (sdk, _file) = serve(format!("kind: GameServer\nspec: {spec}\nstatus: {{counters: {{wins: {{count: 7}}}}}}"));
    let game = sdk.game().await;

    assert_eq!(game.ask("POST /alpha/player/connect", json!({"playerID": "ann"})).await, json!({"bool": true}));
    let status = game.server().await["status"].take();
    let counters = json!({"rooms": {"count": "0", "capacity": "4"}, "wins": {"count": "7", "capacity": "1000"}});
    assert_eq!(status["counters"], counters);
    assert_eq!(status["lists"], json!({"maps": {"capacity": "1000", "values": ["a"]}}));
    assert_eq!(status["players"], json!({"count": "1", "capacity": "6", "ids": ["ann"]}));
}

#[tokio::test]
async fn a_mistake_is_named_with_its_file_and_line_and_without_control_codes() {
    for (text, expected) in [
        ("kind: GameServer\nstatus:\n  state: \"\\e[2J\"", r":3: status.state: unknown variant `\u{1b}[2J`"),
        ("kind: GameServer\n---\nkind: GameServer", ":3: a second GameServer"),
        ("# kind: GameServer", " is empty"),
    ] {
        let (sdk, file) = serve(text);
        let (code, output) = sdk.exit().await;
        assert!(code == 1 && output.contains(&format!("{}{expected}", file.path().display())), "{output}");
    }
}

#[tokio::test]
async fn a_game_cannot_forge_a_log_line() {
    let sdk = LocalSdk::start(&["--local"], &[]);
    let annotation = json!({"key": "note", "value": "a\r\nERROR \x1b[2J"});
    sdk.game().await.ask("PUT /metadata/annotation", annotation).await;
    assert!(sdk.printed("setannotation").await.ends_with(r"a\r\nERROR \u{1b}[2J"));
}

#[tokio::test]
async fn a_game_may_hold_only_so_many_sockets_and_connections() {
    regatta_http::allow_many_connections();
    let sdk = LocalSdk::start(&["--local"], &[]);
    let game = sdk.game().await;
    let mut sockets = Vec::new();
    let mut connections = Vec::new();
    for _ in 0..256 {
        sockets.push(game.socket().await);
        connections.push(TcpStream::connect(("127.0.0.1", game.grpc_port)).await.unwrap());
    }

    assert_eq!(game.call("GET /watch/gameserver", "").await.0, 429);
    // A connection that is served is greeted with HTTP/2's settings.
    assert!(TcpStream::connect(("127.0.0.1", game.grpc_port)).await.unwrap().read_u8().await.is_ok());
    // The oldest of the newer half has made way for it.
    let closed = timeout(Duration::from_secs(30), connections[128].read_to_end(&mut Vec::new())).await.is_ok();
    assert!(closed);
    assert_eq!(sockets[0].next_server().await["object_meta"]["name"], "local");
}
