use std::future::{pending, ready};

use http::StatusCode;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use regatta_http::{Limits, Server};
use regatta_orchestrator::AllocationRequest;
use tokio::net::TcpListener;

use super::*;
use crate::{
    forward::{Forwarded, Forwarder},
    response,
};

const HOST: &str = "regatta.ns.svc";

/// What `openssl req -x509` makes, which is marked as an authority even if `-CA` names another.
fn from_openssl(has_issuer: bool) -> Identity {
    let marked = |name: &str| {
        let mut params = CertificateParams::new([name.to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params, KeyPair::generate().unwrap())
    };
    let ((leaf, key), (issuer, issuer_key)) = (marked(HOST), marked("issuer"));
    let (authority, certificate) = if has_issuer {
        let authority = issuer.self_signed(&issuer_key).unwrap().pem();
        (authority, leaf.signed_by(&key, &Issuer::new(issuer, issuer_key)).unwrap().pem())
    } else {
        (String::new(), leaf.self_signed(&key).unwrap().pem())
    };
    let entries = [("ca.crt", authority), ("tls.crt", certificate), ("tls.key", key.serialize_pem())];
    Identity::read(&entries.map(|(name, pem)| (name.to_owned(), ByteString(pem.into()))).into()).unwrap()
}

/// Whether a standby that knows `known` gets an answer from a leader that serves `served`.
async fn is_forwarded(served: &Identity, known: &[&Identity]) -> bool {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let leader = listener.local_addr().unwrap();
    let tls = ServerTls::new(&served.pair, ClientAuth::None).unwrap().into_current();
    let answer = |_, _| ready(response::json(StatusCode::CREATED, &json!({"metadata": {}, "spec": {}})));
    tokio::spawn(Server::new(listener, Some(tls), Limits::ALLOCATIONS).serve(pending(), answer));

    let config = serde_json::from_value(json!({"data": {"requestheader-client-ca-file": "unused"}})).unwrap();
    let roots = known.iter().flat_map(|identity| identity.peer_roots()).collect();
    let credentials = Credentials::new(roots, HOST, b"token", FrontProxy::from_config(&config).unwrap()).unwrap();
    let request = AllocationRequest::parse("default", json!({})).unwrap().request;
    matches!(Forwarder::default().send(leader, &credentials, &request).await, Forwarded::Answered(_))
}

#[tokio::test]
async fn a_standby_reaches_a_leader_whose_certificate_is_marked_as_an_authority() {
    for has_issuer in [false, true] {
        let (served, other) = (from_openssl(has_issuer), from_openssl(has_issuer));
        served.check(HOST, Timestamp::now()).unwrap();
        assert!(is_forwarded(&served, &[&other, &served]).await, "{has_issuer}");
        assert!(!is_forwarded(&served, &[&other]).await, "{has_issuer}");
    }
}
