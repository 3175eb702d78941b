//! Every call of the SDK, with the answers that a sidecar and local mode must both give.

use serde_json::{Value, json};

use super::Game;

/// As `--test` spells them.
pub(crate) const ALL_CALLS: &str = "ready,allocate,shutdown,reserve,health,gameserver,watch,setlabel,setannotation,\
    getcounter,updatecounter,setcountcounter,setcapacitycounter,getlist,updatelist,addlistvalue,removelistvalue,\
    playerconnect,playerdisconnect,setplayercapacity,getplayercapacity,getplayercount,isplayerconnected,\
    getconnectedplayers";

/// Gives a real server the counter and the list of local mode's own.
pub(crate) fn spec() -> Value {
    json!({
        "counters": {"rooms": {"count": 1, "capacity": 10}},
        "lists": {"players": {"values": ["test0", "test1", "test2"], "capacity": 100}},
    })
}

pub(crate) async fn over_rest(game: &Game) {
    let mut socket = game.socket().await;
    let own = game.server().await["object_meta"].take();
    let rooms = |count: &str, capacity: &str| json!({"name": "rooms", "count": count, "capacity": capacity});
    let players = |values: &[&str], capacity: &str| json!({"name": "players", "values": values, "capacity": capacity});
    let none = || json!({});
    for (request, body, reply) in [
        ("POST /ready", none(), none()),
        ("POST /health", none(), none()),
        ("POST /reserve", json!({"seconds": 600}), none()),
        ("POST /allocate", none(), none()),
        ("PUT /metadata/label", json!({"key": "born", "value": own["creation_timestamp"]}), none()),
        ("GET /v1beta1/counters/rooms", none(), rooms("1", "10")),
        ("PATCH /v1beta1/counters/rooms", json!({"countDiff": "3", "count": null}), rooms("4", "10")),
        ("PATCH /v1beta1/counters/rooms", json!({"count": 0}), rooms("0", "10")),
        ("PATCH /v1beta1/counters/rooms", json!({"capacity": 20, "countDiff": 15}), rooms("15", "20")),
        ("GET /v1beta1/lists/players", none(), players(&["test0", "test1", "test2"], "100")),
        ("PATCH /v1beta1/lists/players", json!({"values": ["ann", "test1"]}), players(&["test1", "ann"], "100")),
        ("PATCH /v1beta1/lists/players?update_mask=capacity", players(&[], "3"), players(&["test1", "ann"], "3")),
        ("POST /v1beta1/lists/players:addValue", json!({"value": "bo"}), players(&["test1", "ann", "bo"], "3")),
        ("POST /v1beta1/lists/players:removeValue", json!({"value": "test1"}), players(&["ann", "bo"], "3")),
        ("PUT /alpha/player/capacity", json!({"count": 2}), none()),
        ("GET /alpha/player/capacity", none(), json!({"count": "2"})),
        ("POST /alpha/player/connect", json!({"playerID": "ann"}), json!({"bool": true})),
        ("POST /alpha/player/connect", json!({"playerID": "bo b/é"}), json!({"bool": true})),
        ("POST /alpha/player/disconnect", json!({"playerID": "ann"}), json!({"bool": true})),
        ("GET /alpha/player/connected/bo%20b%2F%C3%A9", none(), json!({"bool": true})),
        ("GET /alpha/player/connected/ann", none(), json!({"bool": false})),
        ("GET /alpha/player/connected", none(), json!({"list": ["bo b/é"]})),
        ("GET /alpha/player/count", none(), json!({"count": "1"})),
        ("PUT /metadata/annotation", json!({"key": "uid", "value": own["uid"]}), none()),
    ] {
        assert_eq!(game.ask(request, body).await, reply, "{request}");
    }

    // Writes land in order, so the last brings all the others.
    let mut seen = Value::Null;
    while seen["object_meta"]["annotations"]["agones.dev/sdk-uid"] != own["uid"] {
        seen = socket.next_server().await;
    }
    assert_eq!(seen["object_meta"]["labels"]["agones.dev/sdk-born"], own["creation_timestamp"]);
    assert_eq!(seen["status"]["state"], "Allocated");
    assert_eq!(seen["status"]["counters"], json!({"rooms": {"count": "15", "capacity": "20"}}));
    assert_eq!(seen["status"]["lists"], json!({"players": {"values": ["ann", "bo"], "capacity": "3"}}));
    assert_eq!(seen["status"]["players"], json!({"count": "1", "capacity": "2", "ids": ["bo b/é"]}));
    game.ok("POST /shutdown", "").await;
}
