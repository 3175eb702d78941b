//! The authorities that the API server trusts when it calls Regatta.

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use regatta_runtime::Object;
use regatta_tls::certificates_in;
use rustls::pki_types::CertificateDer;

use crate::config::NAME;

/// An object with `caBundle` fields.
pub(super) trait HasCaBundles: Object {
    fn bundles(&mut self) -> impl Iterator<Item = &mut Option<ByteString>>;
}

impl HasCaBundles for MutatingWebhookConfiguration {
    fn bundles(&mut self) -> impl Iterator<Item = &mut Option<ByteString>> {
        self.webhooks.iter_mut().flatten().map(|webhook| &mut webhook.client_config.ca_bundle)
    }
}

impl HasCaBundles for ValidatingWebhookConfiguration {
    fn bundles(&mut self) -> impl Iterator<Item = &mut Option<ByteString>> {
        self.webhooks.iter_mut().flatten().map(|webhook| &mut webhook.client_config.ca_bundle)
    }
}

impl HasCaBundles for APIService {
    fn bundles(&mut self) -> impl Iterator<Item = &mut Option<ByteString>> {
        // Agones' has the same name. After a move back to it, a replica that is still leaving must keep off.
        let own = self.spec.iter_mut().filter(|spec| spec.service.iter().any(|to| to.name.as_deref() == Some(NAME)));
        own.map(|spec| &mut spec.ca_bundle)
    }
}

/// What becomes of the authorities that this replica does not need.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Others {
    /// Another replica may still serve under the one that was current until now.
    KeepPrevious,
    Remove,
}

/// `object` with bundles that hold all of `needed`; `None` if they are right already.
pub(super) fn trusting<K: HasCaBundles>(object: &K, needed: &[CertificateDer<'static>], others: Others) -> Option<K> {
    let mut object = object.clone();
    let mut is_changed = false;
    for bundle in object.bundles() {
        let held = bundle.as_ref().map(|pem| certificates_in(&pem.0)).unwrap_or_default();
        let previous = match others {
            Others::KeepPrevious if needed.iter().all(|authority| held.contains(authority)) => continue,
            Others::KeepPrevious => held.first().filter(|previous| !needed.contains(previous)),
            Others::Remove if held == needed => continue,
            Others::Remove => None,
        };
        let blocks: Vec<_> =
            needed.iter().chain(previous).map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
        *bundle = Some(ByteString(pem::encode_many(&blocks).into_bytes()));
        is_changed = true;
    }
    is_changed.then_some(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leading_to(service: &str) -> APIService {
        serde_json::from_value(serde_json::json!({"spec": {"service": {"name": service}}})).unwrap()
    }

    #[test]
    fn an_api_service_that_leads_elsewhere_is_left_alone() {
        assert_eq!(trusting(&leading_to("agones-controller-service"), &[vec![1].into()], Others::Remove), None);
    }

    #[test]
    fn a_bundle_keeps_the_previous_authority_until_it_is_pruned() {
        let mut service = leading_to(NAME);
        // Each byte stands for one authority.
        let mut publish = |needed: &[u8], others| {
            let needed: Vec<_> = needed.iter().map(|byte| CertificateDer::from(vec![*byte])).collect();
            service = trusting(&service, &needed, others)?;
            Some(certificates_in(&service.bundles().next()?.as_ref()?.0).iter().map(|der| der[0]).collect::<Vec<_>>())
        };

        assert_eq!(publish(&[1], Others::KeepPrevious), Some(vec![1]));
        assert_eq!(publish(&[2], Others::KeepPrevious), Some(vec![2, 1]));
        assert_eq!(publish(&[1, 2], Others::KeepPrevious), None);
        assert_eq!(publish(&[3], Others::KeepPrevious), Some(vec![3, 2]));
        assert_eq!(publish(&[3], Others::Remove), Some(vec![3]));
        assert_eq!(publish(&[3], Others::Remove), None);
    }
}
