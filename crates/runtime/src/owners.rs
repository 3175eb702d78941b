//! Owner references, by which Kubernetes deletes an object with its owner.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;

use crate::{Error, Key, Object, cache::is_namespaced};

/// Makes `owner` the one controller of `dependent`, which is what [`Controller::owns`](crate::Controller::owns) follows.
///
/// It changes only the value; create or apply it afterwards. It fails if another object controls
/// `dependent`, and as [`add_owner`] does.
pub fn set_controller<K: Object>(dependent: &mut impl Object, owner: &K) -> Result<(), Error> {
    let reference = reference_to(owner, dependent)?;
    let mut others = dependent.owner_references().iter().filter(|other| other.uid != reference.uid);
    if let Some(rival) = others.find(|other| other.controller == Some(true)) {
        return Err(Error::Ownership(format!("{} {} controls it already", rival.kind, rival.name)));
    }
    let references = dependent.owner_references_mut();
    references.retain(|other| other.uid != reference.uid);
    references.push(OwnerReference { controller: Some(true), block_owner_deletion: Some(true), ..reference });
    Ok(())
}

/// Adds `owner` to the owners of `dependent`, which is deleted once all of them are gone.
///
/// It fails if the owner was never stored, or is in another namespace: Kubernetes would take such an
/// owner for gone, and delete the dependent. So set the dependent's namespace first.
pub fn add_owner<K: Object>(dependent: &mut impl Object, owner: &K) -> Result<(), Error> {
    let reference = reference_to(owner, dependent)?;
    if dependent.owner_references().iter().all(|other| other.uid != reference.uid) {
        dependent.owner_references_mut().push(reference);
    }
    Ok(())
}

fn reference_to<K: Object>(owner: &K, dependent: &impl Object) -> Result<OwnerReference, Error> {
    let refusal = |why| Error::Ownership(format!("{} {} {why}", K::kind(&()), Key::of(owner)));
    if is_namespaced::<K>() && owner.meta().namespace != dependent.meta().namespace {
        return Err(refusal("can own only objects of its own namespace"));
    }
    owner.owner_ref(&()).ok_or_else(|| refusal("has no name or no UID yet"))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{ConfigMap, Node};
    use serde_json::json;

    use super::*;

    fn stored<K: Object>(namespace: Option<&str>, name: &str) -> K {
        serde_json::from_value(json!({"metadata": {"namespace": namespace, "name": name, "uid": name}})).unwrap()
    }

    #[test]
    fn an_owner_must_be_stored_and_in_the_same_namespace_or_in_none() {
        let (mut map, mut node) = (stored::<ConfigMap>(Some("a"), "map"), stored::<Node>(None, "node"));
        assert!(add_owner(&mut map, &stored::<ConfigMap>(Some("b"), "stranger")).is_err());
        assert!(set_controller(&mut node, &map).is_err());
        assert!(add_owner(&mut map, &Node::default()).is_err());
        assert_eq!((map.owner_references(), node.owner_references()), (&[][..], &[][..]));

        add_owner(&mut map, &node).unwrap();
        assert_eq!(map.owner_references()[0].uid, "node");
    }

    #[test]
    fn an_object_has_one_controller_however_often_that_is_set() {
        let [mut map, first, second] = ["map", "first", "second"].map(|name| stored::<ConfigMap>(Some("a"), name));
        for _ in 0..2 {
            set_controller(&mut map, &first).unwrap();
            add_owner(&mut map, &first).unwrap();
        }
        assert!(
            set_controller(&mut map, &second).unwrap_err().to_string().ends_with("ConfigMap first controls it already")
        );
        assert_eq!(Vec::from_iter(map.owner_references().iter().map(|owner| owner.controller)), [Some(true)]);
    }
}
