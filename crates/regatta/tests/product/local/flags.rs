use std::{fs, net::TcpListener, time::Instant};

use tempfile::NamedTempFile;

use super::LocalSdk;

#[tokio::test]
async fn variables_stand_in_for_flags_and_agones_other_flags_are_accepted() {
    let flags = ["--feature-gates=PlayerTracking=true", "--health-port", "8080", "--graceful-termination"];
    let variables = [("LOCAL", "true"), ("DELAY", "1"), ("TIMEOUT", "1"), ("TEST", ""), ("KUBECONFIG", "config")];
    let start = Instant::now();

    let (code, output) = LocalSdk::start(&flags, &variables).exit().await;

    assert!(code == 0 && output.contains("serving the SDK"), "{output}");
    assert!(start.elapsed().as_secs() >= 2);
}

#[tokio::test]
async fn agones_log_level_is_obeyed() {
    let sdk = LocalSdk::start(&["--local", "--timeout=1"], &[("LOG_LEVEL", "Error")]);
    assert_eq!(sdk.exit().await, (0, String::new()));
}

#[tokio::test]
async fn what_cannot_work_is_refused_by_name() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let fleet = NamedTempFile::new().unwrap();
    fs::write(&fleet, "kind: Fleet").unwrap();
    for (flags, cause) in [
        (&[][..], "--local"),
        (&["--local=false"], "--local"),
        (&["--kubeconfig", "config"], "--kubeconfig"),
        (&["--test=ready,redy"], "\"redy\""),
        (&["--local", "--timeout=soon"], "--timeout"),
        (&["--local", "--file=missing.yaml"], "missing.yaml"),
        (&["--local", "--file", fleet.path().to_str().unwrap()], "Fleet"),
        (&["--local", "--http-port", &port], &port),
    ] {
        let (code, output) = LocalSdk::start(flags, &[]).exit().await;
        assert!(code != 0 && output.contains(cause), "{flags:?}: {output}");
    }
}
