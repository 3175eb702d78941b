use std::collections::HashSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use regatta_apiserver::wait::until;
use serde_json::{Value, json};

use super::{SYSTEM, healthy_pair, load, upgrade, world, world_in};

/// Waits until each replica has taken `count` certificates into use.
async fn both_have_served(count: usize) {
    let system = world_in(SYSTEM).await;
    for replica in healthy_pair().await {
        until("the replica has the new certificate", async || {
            system.logs(&replica.name_any(), "regatta").await.matches("serving the certificate").count() >= count
        })
        .await;
    }
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn renewing_its_own_certificate_fails_no_request() {
    let ((_scratch, world), system) = (world().await, world_in(SYSTEM).await);
    healthy_pair().await;

    let report = load::during(&world, async {
        upgrade("certificate.lifetime=45s").await;
        // By the third, the first has expired.
        let mut seen = HashSet::new();
        until("three certificates have been made", async || {
            seen.insert(system.get::<Secret>("regatta").await.data.unwrap()["tls.crt"].0.clone());
            seen.len() == 3
        })
        .await;
        both_have_served(3).await;
        upgrade("certificate.lifetime=8760h").await;
        healthy_pair().await;
    });

    assert_eq!(report.await.failures, [""; 0]);
}

/// cert-manager's self-signed issuer makes no authority, and `openssl req -x509` does.
fn self_signed(is_ca: IsCa) -> Value {
    let mut params = CertificateParams::new([format!("regatta.{SYSTEM}.svc")]).unwrap();
    params.is_ca = is_ca;
    let key = KeyPair::generate().unwrap();
    let made = [params.self_signed(&key).unwrap().pem(), key.serialize_pem()];
    let [certificate, key] = made.map(|pem| BASE64_STANDARD.encode(pem));
    json!({"tls.crt": certificate, "ca.crt": certificate, "tls.key": key})
}

#[tokio::test]
#[ignore = "needs a cluster"]
async fn somebody_elses_secret_is_served_and_reloads_live() {
    let ((_scratch, world), system) = (world().await, world_in(SYSTEM).await);
    let secret =
        json!({"metadata": {"generateName": "issued-"}, "type": "kubernetes.io/tls", "data": self_signed(IsCa::NoCa)});
    let name = system.post::<Secret>("", secret).await.unwrap().name_any();
    healthy_pair().await;

    let report = load::during(&world, async {
        upgrade(&format!("certificate.secretName={name}")).await;
        let before = healthy_pair().await.map(|pod| pod.uid());
        system.patch::<Secret>(&name, json!({"data": self_signed(IsCa::Ca(BasicConstraints::Unconstrained))})).await;
        both_have_served(2).await;
        assert_eq!(healthy_pair().await.map(|pod| pod.uid()), before);
        upgrade("certificate.secretName=").await;
        healthy_pair().await;
    });

    assert_eq!(report.await.failures, [""; 0]);
    system.api::<Secret>().delete(&name, &Default::default()).await.unwrap();
}
