//! A container's user and privileges.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, PodSpec, SecurityContext};
use serde::{Deserialize, Serialize};

use super::Inputs;
use crate::images::Image;

/// containerd's, less the two that make devices and forge packets.
const DEFAULT_CAPABILITIES: [&str; 12] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Security {
    /// `None` for a plain process that stays the daemon's user.
    pub(crate) user: Option<User>,
    /// What it may do as root, without the `CAP_`.
    pub(crate) capabilities: BTreeSet<String>,
    pub(crate) no_new_privileges: bool,
    pub(crate) has_read_only_root: bool,
    pub(crate) has_seccomp: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) groups: BTreeSet<u32>,
}

impl Inputs<'_> {
    pub(super) fn security(&self, container: &Container) -> Result<Security, String> {
        let context = effective(self.spec, container);
        let uid = context.run_as_user.map(id).transpose()?;
        let gid = context.run_as_group.map(id).transpose()?;
        let mut groups = groups(self.spec).map(id).collect::<Result<BTreeSet<_>, _>>()?;
        let machine = &self.host.machine;
        let user = match self.images.get(&container.name) {
            Some(image) => {
                let mut user = image_user(image, uid, gid)?;
                user.groups.append(&mut groups);
                Some(user)
            }
            None if machine.is_root() && (uid.or(gid).is_some() || !groups.is_empty()) => {
                Some(User { uid: uid.unwrap_or(0), gid: gid.or(uid).unwrap_or(machine.gid), groups })
            }
            None => None,
        };
        if context.run_as_non_root == Some(true) && user.as_ref().map_or(machine.uid, |user| user.uid) == 0 {
            return Err(format!("Container {} has runAsNonRoot, but would run as root; set runAsUser", container.name));
        }
        Ok(Security {
            user,
            capabilities: capabilities(&context),
            no_new_privileges: context.allow_privilege_escalation == Some(false),
            has_read_only_root: context.read_only_root_filesystem == Some(true),
            has_seccomp: context.seccomp_profile.is_none_or(|profile| profile.type_ != "Unconfined"),
        })
    }
}

/// The container's context, completed from its Pod's.
pub(super) fn effective(spec: &PodSpec, container: &Container) -> SecurityContext {
    let pod = spec.security_context.clone().unwrap_or_default();
    let own = container.security_context.clone().unwrap_or_default();
    SecurityContext {
        run_as_user: own.run_as_user.or(pod.run_as_user),
        run_as_group: own.run_as_group.or(pod.run_as_group),
        run_as_non_root: own.run_as_non_root.or(pod.run_as_non_root),
        seccomp_profile: own.seccomp_profile.or(pod.seccomp_profile),
        app_armor_profile: own.app_armor_profile.or(pod.app_armor_profile),
        se_linux_options: own.se_linux_options.or(pod.se_linux_options),
        ..own
    }
}

pub(super) fn groups(spec: &PodSpec) -> impl Iterator<Item = i64> {
    let context = spec.security_context.iter();
    context.flat_map(|context| context.supplemental_groups.iter().flatten().copied().chain(context.fs_group))
}

pub(super) fn fs_group(spec: &PodSpec) -> Option<u32> {
    id(spec.security_context.as_ref()?.fs_group?).ok()
}

/// Kubernetes allows the same range. It leaves out -1, which the kernel takes as "unchanged".
fn id(number: i64) -> Result<u32, String> {
    let id = i32::try_from(number).ok().and_then(|number| u32::try_from(number).ok());
    id.ok_or_else(|| format!("{number} is no id of a user or a group"))
}

pub(super) fn capability_names(names: &Option<Vec<String>>) -> impl Iterator<Item = String> {
    names.iter().flatten().map(|name| name.to_ascii_uppercase().trim_start_matches("CAP_").to_owned())
}

fn capabilities(context: &SecurityContext) -> BTreeSet<String> {
    let changes = context.capabilities.clone().unwrap_or_default();
    let dropped: BTreeSet<_> = capability_names(&changes.drop).collect();
    let defaults = DEFAULT_CAPABILITIES.map(str::to_owned).into_iter().filter(|_| !dropped.contains("ALL"));
    defaults.chain(capability_names(&changes.add)).filter(|name| !dropped.contains(name)).collect()
}

/// An image names its user as `USER` or `USER:GROUP`, each a name or a number.
fn image_user(image: &Image, uid: Option<u32>, gid: Option<u32>) -> Result<User, String> {
    let uid = uid.map(|uid| uid.to_string());
    let named = uid.as_deref().unwrap_or(&image.user);
    let (user, group) = named.split_once(':').unwrap_or((named, ""));
    let account = Entry::find(&image.passwd, if user.is_empty() { "0" } else { user }, "user")?;
    let gid = match gid {
        Some(gid) => gid,
        None if group.is_empty() => account.rest.parse().unwrap_or(0),
        None => Entry::find(&image.group, group, "group")?.id,
    };
    let is_member = |group: &Entry| !account.name.is_empty() && group.rest.split(',').any(|name| name == account.name);
    let groups = Entry::all(&image.group).filter(is_member).map(|group| group.id);
    Ok(User { uid: account.id, gid, groups: groups.chain([gid]).collect() })
}

/// A line of `/etc/passwd` or `/etc/group`.
struct Entry<'a> {
    name: &'a str,
    id: u32,
    /// A user's group, or a group's members.
    rest: &'a str,
}

impl<'a> Entry<'a> {
    fn all(file: &'a str) -> impl Iterator<Item = Self> {
        file.lines().filter_map(|line| {
            let mut fields = line.split(':');
            Some(Self { name: fields.next()?, id: fields.nth(1)?.parse().ok()?, rest: fields.next()? })
        })
    }

    /// A number needs no line.
    fn find(file: &'a str, wanted: &str, kind: &str) -> Result<Self, String> {
        let found = match wanted.parse() {
            Ok(id) => Self::all(file).find(|entry| entry.id == id).or(Some(Self { name: "", id, rest: "" })),
            Err(_) => Self::all(file).find(|entry| entry.name == wanted),
        };
        found.ok_or_else(|| format!("The image runs as the {kind} {wanted:?}, but has no such {kind}"))
    }
}
