//! The authorities that the API server trusts when it calls Regatta.

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use regatta_runtime::Object;
use rustls::pki_types::CertificateDer;

use super::identity::certificates_in;

/// An object with `caBundle` fields.
pub(super) trait Caller: Object {
    fn bundles(&mut self) -> impl Iterator<Item = &mut Option<ByteString>>;
}

impl Caller for MutatingWebhookConfiguration {
    fn bundles(&mut self) -> impl Iterator<Item = &mut Option<ByteString>> {
        self.webhooks.iter_mut().flatten().map(|webhook| &mut webhook.client_config.ca_bundle)
    }
}

impl Caller for ValidatingWebhookConfiguration {
    fn bundles(&mut self) -> impl Iterator<Item = &mut Option<ByteString>> {
        self.webhooks.iter_mut().flatten().map(|webhook| &mut webhook.client_config.ca_bundle)
    }
}

impl Caller for APIService {
    fn bundles(&mut self) -> impl Iterator<Item = &mut Option<ByteString>> {
        self.spec.iter_mut().map(|spec| &mut spec.ca_bundle)
    }
}

/// `caller` with bundles that hold all of `needed`; `None` if they do already.
pub(super) fn trusting<K: Caller>(caller: &K, needed: &[CertificateDer<'static>]) -> Option<K> {
    let (mut caller, mut is_changed) = (caller.clone(), false);
    for bundle in caller.bundles() {
        let held = bundle.as_ref().map(|pem| certificates_in(&pem.0)).unwrap_or_default();
        if needed.iter().all(|authority| held.contains(authority)) {
            continue;
        }
        // Another replica may still serve under the authority that was current until now.
        let previous = held.first().filter(|previous| !needed.contains(previous));
        let blocks: Vec<_> =
            needed.iter().chain(previous).map(|der| pem::Pem::new("CERTIFICATE", der.to_vec())).collect();
        *bundle = Some(ByteString(pem::encode_many(&blocks).into_bytes()));
        is_changed = true;
    }
    is_changed.then_some(caller)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_keeps_the_previous_authority_and_no_older_one() {
        let [a, b, c] = [1, 2, 3].map(|byte| CertificateDer::from(vec![byte]));
        let mut service = APIService { spec: Some(Default::default()), ..Default::default() };
        let mut publish = |needed: &[_]| {
            service = trusting(&service, needed)?;
            Some(certificates_in(&service.bundles().next()?.as_ref()?.0))
        };

        assert_eq!(publish(std::slice::from_ref(&a)), Some(vec![a.clone()]));
        assert_eq!(publish(std::slice::from_ref(&b)), Some(vec![b.clone(), a.clone()]));
        assert_eq!(publish(&[a, b.clone()]), None);
        assert_eq!(publish(std::slice::from_ref(&c)), Some(vec![c, b]));
    }
}
