use std::future::pending;

use kube::{Api, api::Patch};
use regatta_apiserver::ApiServer;
use regatta_tls::Mode;
use tokio::time::timeout;

use super::*;

fn names(mut service: serde_json::Value) -> Vec<String> {
    service["metadata"] = json!({"name": "allocator", "namespace": "games"});
    names_of(&serde_json::from_value(service).unwrap())
}

#[test]
fn a_service_is_certified_for_its_names_and_for_every_address_that_it_is_given() {
    let dns = ["allocator", "allocator.games.svc", "allocator.games.svc.cluster.local", "allocator.games"];
    assert_eq!(names(json!({"spec": {"clusterIPs": ["None"], "loadBalancerIP": ""}})), dns);

    let balanced = names(json!({
        "spec": {"clusterIPs": ["10.96.0.7"], "loadBalancerIP": "192.0.2.1"},
        "status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.2"}, {"hostname": "lb.example.com"}]}},
    }));
    assert_eq!(balanced[dns.len()..], ["10.96.0.7", "192.0.2.1", "192.0.2.2", "lb.example.com"]);
}

#[tokio::test]
async fn two_replicas_agree_on_a_client_certificate_and_replace_it_with_the_authority() {
    let api = ApiServer::builder().start().await.unwrap();
    let secrets = Api::<Secret>::namespaced(api.client(), "default");
    for name in [NAME, "allocator-client.default"] {
        let empty = serde_json::from_value(json!({"metadata": {"name": name}})).unwrap();
        secrets.create(&Default::default(), &empty).await.unwrap();
    }
    // Neither the namespace that is gone nor the missing allocator-tls may hold it up.
    let client_namespaces = vec!["gone".into(), "default".into()];
    let wanted = AllocatorService {
        port: 0,
        tls: Mode::Mutual,
        unallocated_code: 429,
        certified_service: None,
        client_namespaces,
    };
    for _replica in 0..2 {
        let mut manager = Manager::new(api.client());
        install(&mut manager, "default", &wanted);
        tokio::spawn(manager.run(pending()));
    }
    let issued = async || loop {
        let key = entry(&secrets.get(NAME).await.unwrap(), AUTHORITY_KEY);
        let certificate = entry(&secrets.get("allocator-client.default").await.unwrap(), "tls.crt");
        if Authority::for_allocator(&key).is_ok_and(|authority| !authority.should_replace(&certificate, &[])) {
            break certificate;
        }
    };

    let first = timeout(Duration::from_secs(60), issued()).await.unwrap();
    secrets.patch(NAME, &Default::default(), &Patch::Merge(json!({"data": null}))).await.unwrap();

    assert_ne!(timeout(Duration::from_secs(60), issued()).await.unwrap(), first);
}
