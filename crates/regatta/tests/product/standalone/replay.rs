//! `regatta replay` with a CSV, which needs no daemon.

use serde_json::{Value, json};

use crate::terminal::{ROOT, Terminal};

/// With 10 s to load and a buffer of 2, the third request waits for 6 s, and servers are idle for 16 s.
const DEMAND: &str = "Time;Length\r\n05.06.2020 18:00:00;0:01:39\r\n05.06.2020 18:00:01;99\r\n\
    05.06.2020 18:00:20;99,0\r\n05.06.2020 18:00:04;99s\r\n;\r\n";

fn buffer(size: i32) -> Value {
    json!({"type": "Buffer", "buffer": {"bufferSize": size, "maxReplicas": 20}})
}

fn autoscaler(name: &str, policy: Value) -> String {
    let metadata = json!({"name": name, "namespace": "games"});
    let spec = json!({"fleetName": "arena", "policy": policy});
    json!({"apiVersion": "autoscaling.agones.dev/v1", "kind": "FleetAutoscaler", "metadata": metadata, "spec": spec})
        .to_string()
}

#[tokio::test]
async fn replay_compares_autoscalers_and_a_schedule_may_be_over() {
    let terminal = Terminal::new();
    terminal.write("demand.csv", DEMAND);
    let until = |end| {
        let schedule = json!({"between": {"start": "2020-06-05T12:00:00Z", "end": end}, "policy": buffer(5)});
        json!({"type": "Chain", "chain": [{"type": "Schedule", "id": "launch", "schedule": schedule}, buffer(2)]})
    };
    let policies =
        [("two", buffer(2)), ("during", until("2020-06-05T19:00:00Z")), ("before", until("2020-06-05T17:00:00Z"))];
    terminal.write("all.json", policies.map(|(name, policy)| autoscaler(name, policy)).join("\n"));
    let line = format!("replay --demand demand.csv --load-time 10s -f {ROOT}/examples/fleet.yaml -f all.json");
    let figures = async |flags: &str, field: &str| {
        let report: Value = serde_json::from_str(&terminal.ok(&format!("{line} {flags} -o json")).await).unwrap();
        Value::from_iter(report["autoscalers"].as_array().unwrap().iter().map(|it| it[field].clone()))
    };

    let out = terminal.ok(&format!("{line} --price 225")).await;

    let rows = Vec::from_iter(out.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert!(rows.iter().any(|row| row == "two 75.00% 1 0.0s 6.0s 6.0s 6.0s 0 0.0044 1.00"), "{out}");
    assert!(out.starts_with("4 requests in 20s") && out.contains('█'), "{out}");
    assert_eq!(figures("", "foundReady").await, json!([0.75, 1.0, 0.75]));
    assert_eq!(figures("--max-wait 5s", "refused").await, json!([1, 0, 1]));
    assert_eq!(figures("--timezone Europe/Paris", "foundReady").await, json!([0.75, 1.0, 1.0]));
}

#[tokio::test]
async fn replay_names_what_it_cannot_use() {
    let terminal = Terminal::new();
    terminal.write("demand.csv", DEMAND);
    terminal.write("bad.csv", "1,2\n3,soon");
    terminal.write("two.json", autoscaler("two", buffer(2)));
    terminal.write("large.json", autoscaler("large", buffer(21)));
    terminal
        .write("slip.json", autoscaler("slip", buffer(2)).replace("\"bufferSize\"", "\"minReplica\":2,\"bufferSize\""));
    terminal
        .write("hook.json", autoscaler("hook", json!({"type": "Webhook", "webhook": {"url": "http://localhost:1"}})));

    for (flags, code, cause) in [
        ("--demand demand.csv -f two.json", 2, "--load-time"),
        ("--load-time 1s -f two.json", 2, "--fleet"),
        ("--demand bad.csv --load-time 1s -f two.json", 1, "bad.csv:2: the length \"soon\""),
        ("--demand demand.csv --load-time 1s -f large.json", 1, "large.json:1: spec.policy.buffer.maxReplicas"),
        ("--demand demand.csv --load-time 1s -f slip.json", 1, "minReplica\""),
        ("--demand demand.csv --load-time 1s -f hook.json", 1, "hook.json:1: a Webhook policy"),
        (&format!("--demand demand.csv --load-time 1s -f {ROOT}/examples/fleet.yaml"), 1, "no FleetAutoscaler"),
    ] {
        terminal.run(&format!("replay {flags}")).await.assert(code, &[cause]);
    }
}
