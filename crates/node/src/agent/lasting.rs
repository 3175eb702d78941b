//! Which Pods use which lasting folders, so that a world is saved before it is loaded.
//!
//! The orchestrator orders the servers of one Fleet. It cannot see a Pod that was deleted by force and still runs, nor
//! that the servers of two Fleets have the same folder.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use k8s_openapi::api::core::v1::{Pod, Volume, VolumeMount};
use kube::ResourceExt;
use regatta_model::keys;
use regatta_runtime::Key;

use super::claims::{self, Claims};
use crate::launch;

/// A Pod has its folders from the moment it is bound until its last process has exited.
#[derive(Default)]
pub(super) struct LastingFolders {
    /// By the Pod's UID.
    users: BTreeMap<String, User>,
}

struct User {
    pod: Key,
    is_game: bool,
    claims: Vec<Key>,
    written: BTreeSet<Folder>,
    /// Those of `written` that no other game has written to at the same time. The rest cannot be one game's world.
    own: BTreeSet<Folder>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Folder {
    /// `None` for a `hostPath`.
    claim: Option<Key>,
    path: PathBuf,
}

impl LastingFolders {
    /// Says what the Pod must wait for. `is_stopping` takes another Pod's key and UID.
    pub(super) fn check(
        &self,
        pod: &Pod,
        claims: &Claims,
        is_stopping: impl Fn(&Key, &str) -> bool,
    ) -> Result<(), String> {
        let others = || self.users.iter().filter(|(uid, _)| Some(*uid) != pod.metadata.uid.as_ref());
        claims
            .check(|claim| others().find(|(_, user)| user.claims.contains(claim)).map(|(_, user)| user.pod.name()))?;
        written_by(pod).try_for_each(|(folder, volume)| {
            match others().find(|(uid, user)| user.own.contains(&folder) && is_stopping(&user.pod, uid)) {
                Some((_, user)) => {
                    Err(format!("Volume {:?} belongs to Pod {}, which has yet to exit", volume.name, user.pod.name()))
                }
                None => Ok(()),
            }
        })
    }

    pub(super) fn claim(&mut self, pod: &Pod) {
        let uid = pod.uid().unwrap_or_default();
        let claims = Vec::from_iter(claims::named_by(pod));
        let written = BTreeSet::from_iter(written_by(pod).map(|(folder, _)| folder));
        if self.users.contains_key(&uid) || (claims.is_empty() && written.is_empty()) {
            return;
        }
        let is_game = pod.labels().contains_key(keys::GAME_SERVER);
        let mut own = written.clone();
        // A Pod that is no game, such as a backup, does not make a world any less its game's.
        for other in self.users.values_mut().filter(|other| is_game && other.is_game) {
            own.retain(|folder| !other.written.contains(folder));
            other.own.retain(|folder| !written.contains(folder));
        }
        self.users.insert(uid, User { pod: Key::of(pod), is_game, claims, written, own });
    }

    pub(super) fn release(&mut self, uid: &str) {
        self.users.remove(uid);
    }
}

fn written_by(pod: &Pod) -> impl Iterator<Item = (Folder, &Volume)> {
    let containers = pod.spec.iter().flat_map(launch::containers);
    let mounts = containers.flat_map(|(_, container)| container.volume_mounts.iter().flatten());
    mounts.filter(|mount| mount.read_only != Some(true)).filter_map(|mount| {
        let volume = pod.spec.as_ref()?.volumes.as_ref()?.iter().find(|volume| volume.name == mount.name)?;
        Some((writable_folder(pod, volume, mount)?, volume))
    })
}

fn writable_folder(pod: &Pod, volume: &Volume, mount: &VolumeMount) -> Option<Folder> {
    // An expression counts as it is written. Games that run side by side with the same one then wait for nobody.
    let within = PathBuf::from_iter(mount.sub_path.iter().chain(&mount.sub_path_expr));
    match (&volume.host_path, &volume.persistent_volume_claim) {
        (Some(host), _) => Some(Folder { claim: None, path: PathBuf::from(&host.path).join(within) }),
        (_, Some(source)) if source.read_only != Some(true) => {
            Some(Folder { claim: Some(Key::of(pod).sibling(&source.claim_name)), path: within })
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn game(name: &str, path: &str, mut mount: Value) -> Pod {
        mount["name"] = "data".into();
        let spec = json!({
            "containers": [{"name": "game", "volumeMounts": [mount]}],
            "volumes": [{"name": "data", "hostPath": {"path": path}}],
        });
        let metadata = json!({"name": name, "uid": name, "labels": {keys::GAME_SERVER: name}});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn writer(name: &str) -> Pod {
        game(name, "/srv/world", json!({}))
    }

    /// The Pod `old` is stopping.
    fn check(folders: &LastingFolders, pod: &Pod) -> Result<(), String> {
        folders.check(pod, &Claims::default(), |_, uid| uid == "old")
    }

    #[test]
    fn a_writer_waits_until_the_last_one_of_that_folder_has_exited() {
        let mut folders = LastingFolders::default();
        folders.claim(&writer("old"));
        for (path, mount, waits) in [
            ("/srv/world/", json!({}), true),
            ("/srv", json!({"subPath": "world"}), true),
            ("/srv", json!({"subPath": "another"}), false),
            ("/srv/world", json!({"readOnly": true}), false),
        ] {
            assert_eq!(check(&folders, &game("new", path, mount.clone())).is_err(), waits, "{path} {mount}");
        }
        folders.release("old");
        assert_eq!(check(&folders, &writer("new")), Ok(()));
    }

    #[test]
    fn nobody_waits_for_a_game_that_goes_on_or_has_shared_its_folder() {
        for order in [["old", "other"], ["other", "old"]] {
            let mut folders = LastingFolders::default();
            order.iter().for_each(|name| folders.claim(&writer(name)));
            assert_eq!(check(&folders, &writer("new")), Ok(()));
            folders.release("other");
            folders.claim(&writer("old"));
            assert_eq!(check(&folders, &writer("new")), Ok(()));
        }
    }

    #[test]
    fn a_backup_beside_the_game_does_not_end_the_wait() {
        let (mut folders, mut backup) = (LastingFolders::default(), writer("backup"));
        backup.metadata.labels = None;
        folders.claim(&writer("old"));
        folders.claim(&backup);
        let waiting = check(&folders, &writer("new")).unwrap_err();
        assert_eq!(waiting, r#"Volume "data" belongs to Pod old, which has yet to exit"#);
    }
}
