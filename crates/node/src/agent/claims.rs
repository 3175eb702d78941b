//! PersistentVolumeClaims: each is a folder of this machine, which outlasts the claim.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimStatus, Pod};
use regatta_runtime::{Client, Controller, Error, Event, IgnoreNotFound, Key, Manager, Outcome, ReconcileError};

const ONE_POD: &str = "ReadWriteOncePod";
const ACCESS_MODES: [&str; 4] = ["ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", ONE_POD];

/// Adds the controller that shows each claim as Bound, or says why it is not.
pub(super) fn install(manager: &mut Manager) {
    let claims = manager.cache::<PersistentVolumeClaim>();
    manager.add(Controller::new("claim-binder", &claims), move |key: Key, client: Client| {
        let claim = claims.get(&key);
        async move {
            if let Some(claim) = claim {
                report(&claim, &client).await.ignore_not_found()?;
            }
            Ok::<_, ReconcileError>(Outcome::Done)
        }
    });
}

async fn report(claim: &PersistentVolumeClaim, client: &Client) -> Result<(), Error> {
    let status = status_of(claim);
    if claim.status.as_ref() != Some(&status) {
        client.set_status(claim, &status).await?;
        if let Err(why) = check(claim) {
            client.record(claim, Event::warning("ProvisioningFailed", format!("The claim {why}")));
        }
    }
    Ok(())
}

fn status_of(claim: &PersistentVolumeClaim) -> PersistentVolumeClaimStatus {
    if check(claim).is_err() {
        return PersistentVolumeClaimStatus { phase: Some("Pending".into()), ..Default::default() };
    }
    let spec = claim.spec.clone().unwrap_or_default();
    PersistentVolumeClaimStatus {
        phase: Some("Bound".into()),
        access_modes: spec.access_modes,
        capacity: spec.resources.and_then(|resources| resources.requests),
        ..Default::default()
    }
}

/// Whether a plain folder is what the claim asks for. The error continues a sentence about the claim.
fn check(claim: &PersistentVolumeClaim) -> Result<(), String> {
    let Some(spec) = &claim.spec else { return Ok(()) };
    if let Some(mode) = access_modes(claim).find(|mode| !ACCESS_MODES.contains(mode)) {
        return Err(format!("has the access mode {mode:?}, which is none of {}", ACCESS_MODES.join(", ")));
    }
    if let Some(mode) = spec.volume_mode.as_ref().filter(|mode| *mode != "Filesystem") {
        return Err(format!("has the volumeMode {mode:?}, but on one machine a claim is a folder"));
    }
    if spec.data_source.is_some() || spec.data_source_ref.is_some() {
        return Err("has a dataSource, which nothing here can copy. Remove it, and fill the folder yourself".into());
    }
    Ok(())
}

fn access_modes(claim: &PersistentVolumeClaim) -> impl Iterator<Item = &str> {
    claim.spec.iter().flat_map(|spec| spec.access_modes.iter().flatten()).map(String::as_str)
}

/// The claims that a Pod's volumes name.
pub(super) fn named_by(pod: &Pod) -> impl Iterator<Item = Key> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.filter_map(|volume| Some(Key::of(pod).sibling(&volume.persistent_volume_claim.as_ref()?.claim_name)))
}

/// The claims that a Pod names, each with its object if that exists.
#[derive(Default)]
pub(super) struct Claims(Vec<(Key, Option<PersistentVolumeClaim>)>);

impl Claims {
    /// Not from a cache, since a manifest makes a claim only a moment before its Pod.
    pub(super) async fn read(pod: &Pod, client: &Client) -> Result<Self, Error> {
        let mut claims = Vec::new();
        for key in Vec::from_iter(named_by(pod)) {
            let claim = client.get_live(&key).await?;
            claims.push((key, claim));
        }
        Ok(Self(claims))
    }

    /// Says which claim the Pod must wait for. `user_of` names another Pod that has a claim.
    pub(super) fn check<'a>(&self, user_of: impl Fn(&Key) -> Option<&'a str>) -> Result<(), String> {
        self.0.iter().try_for_each(|(key, claim)| {
            let usable = match claim {
                None => Err("does not exist".into()),
                Some(claim) if claim.metadata.deletion_timestamp.is_some() => Err("is being deleted".into()),
                Some(claim) => match user_of(key).filter(|_| access_modes(claim).any(|mode| mode == ONE_POD)) {
                    Some(user) => Err(format!("is {ONE_POD}, and belongs to Pod {user}")),
                    None => check(claim),
                },
            };
            usable.map_err(|why| format!("PersistentVolumeClaim {:?} {why}", key.name()))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn claim(spec: Value) -> PersistentVolumeClaim {
        serde_json::from_value(json!({"spec": spec})).unwrap()
    }

    fn checked(claim: Option<PersistentVolumeClaim>, user: Option<&str>) -> Result<(), String> {
        Claims(vec![(Key::cluster("world"), claim)]).check(|_| user)
    }

    #[test]
    fn a_pod_waits_for_a_claim_that_is_missing_or_is_another_pods_alone() {
        let with_mode = |mode| Some(claim(json!({"accessModes": [mode]})));
        assert_eq!(checked(None, None).unwrap_err(), r#"PersistentVolumeClaim "world" does not exist"#);
        assert_eq!(checked(with_mode("ReadWriteOnce"), Some("first")), Ok(()));
        assert_eq!(checked(with_mode(ONE_POD), None), Ok(()));
        assert!(checked(with_mode(ONE_POD), Some("first")).unwrap_err().ends_with("belongs to Pod first"));
    }

    #[test]
    fn a_claim_for_more_than_a_folder_stays_pending_and_names_the_field() {
        for (spec, cause) in [
            (json!({"accessModes": ["ReadWriteOncePOD"]}), "access mode"),
            (json!({"volumeMode": "Block"}), "volumeMode"),
            (json!({"dataSource": {"kind": "VolumeSnapshot", "name": "monday"}}), "dataSource"),
        ] {
            assert_eq!(status_of(&claim(spec.clone())).phase.unwrap(), "Pending");
            assert!(checked(Some(claim(spec)), None).unwrap_err().contains(cause));
        }
    }
}
