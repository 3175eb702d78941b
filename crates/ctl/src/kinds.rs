//! Kinds and objects, as people name them on a command line.

use std::borrow::Cow;

use anyhow::{bail, ensure};
use clap::Args;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::UsageError;

/// A kind of object, and where the API keeps it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Kind {
    pub(crate) name: Cow<'static, str>,
    pub(crate) api_version: Cow<'static, str>,
    pub(crate) plural: Cow<'static, str>,
}

pub(crate) const FLEET: Kind = Kind::fixed("Fleet", "agones.dev/v1", "fleets");
pub(crate) const SET: Kind = Kind::fixed("GameServerSet", "agones.dev/v1", "gameserversets");
pub(crate) const SERVER: Kind = Kind::fixed("GameServer", "agones.dev/v1", "gameservers");
pub(crate) const AUTOSCALER: Kind = Kind::fixed("FleetAutoscaler", "autoscaling.agones.dev/v1", "fleetautoscalers");
pub(crate) const ALLOCATION: Kind =
    Kind::fixed("GameServerAllocation", "allocation.agones.dev/v1", "gameserverallocations");
pub(crate) const RECORD: Kind = Kind::fixed("GameServerRecord", "regatta.dev/v1", "gameserverrecords");
pub(crate) const DEMAND: Kind = Kind::fixed("DemandRecord", "regatta.dev/v1", "demandrecords");
pub(crate) const EVENT: Kind = Kind::fixed("Event", "v1", "events");
pub(crate) const POD: Kind = Kind::fixed("Pod", "v1", "pods");
pub(crate) const POD_METRICS: Kind = Kind::fixed("PodMetrics", "metrics.k8s.io/v1beta1", "pods");
pub(crate) const NODE: Kind = Kind::fixed("Node", "v1", "nodes");
/// No API serves it: players are read off their rooms.
pub(crate) const PLAYER: Kind = Kind::fixed("Player", "regatta.dev/v1", "players");
pub(crate) const NAMESPACE: Kind = Kind::fixed("Namespace", "v1", "namespaces");
pub(crate) const DEPLOYMENT: Kind = Kind::fixed("Deployment", "apps/v1", "deployments");
pub(crate) const LEASE: Kind = Kind::fixed("Lease", "coordination.k8s.io/v1", "leases");
pub(crate) const REVISION: Kind = Kind::fixed("ControllerRevision", "apps/v1", "controllerrevisions");

/// The characters of a name that are escaped in a URL.
const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

impl Kind {
    const fn fixed(name: &'static str, api_version: &'static str, plural: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), api_version: Cow::Borrowed(api_version), plural: Cow::Borrowed(plural) }
    }

    pub(crate) fn parse(word: &str) -> anyhow::Result<Self> {
        Ok(match word.to_lowercase().split('.').next().unwrap_or_default() {
            "fleets" | "fleet" | "flt" => FLEET,
            "servers" | "server" | "gameservers" | "gameserver" | "gs" => SERVER,
            "sets" | "set" | "gameserversets" | "gameserverset" | "gss" | "gsset" => SET,
            "autoscalers" | "autoscaler" | "fleetautoscalers" | "fleetautoscaler" | "fas" => AUTOSCALER,
            "records" | "record" | "gameserverrecords" | "gameserverrecord" | "gsr" => RECORD,
            _ => bail!(UsageError::new(format!(
                "unknown kind {word:?}; put fleets, servers, sets or autoscalers before a name"
            ))),
        })
    }

    /// The path of all objects of the kind, in one namespace or in all.
    pub(crate) fn collection(&self, namespace: Option<&str>) -> anyhow::Result<String> {
        let within = namespace.map(segment).transpose()?.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        Ok(format!("{}{within}/{}", group_path(&self.api_version)?, self.plural))
    }

    pub(crate) fn object(&self, namespace: Option<&str>, name: &str) -> anyhow::Result<String> {
        Ok(format!("{}/{}", self.collection(namespace)?, segment(name)?))
    }

    /// As in `fleet/arena`.
    pub(crate) fn tag(&self, name: &str) -> String {
        format!("{}/{name}", self.name.to_lowercase())
    }
}

pub(crate) fn group_path(api_version: &str) -> anyhow::Result<String> {
    Ok(match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", segment(group)?, segment(version)?),
        None => format!("/api/{}", segment(api_version)?),
    })
}

pub(crate) fn segment(name: &str) -> anyhow::Result<String> {
    ensure!(!["", ".", ".."].contains(&name) && !name.contains(['/', '%']), "{name:?} cannot be a name");
    Ok(utf8_percent_encode(name, UNSAFE).to_string())
}

/// Reads `KIND NAME...` or `KIND/NAME...`.
pub(crate) fn objects(words: &[String]) -> anyhow::Result<(Kind, Vec<&str>)> {
    objects_by(words, Kind::parse)
}

/// Nodes and players are only for reading.
pub(crate) fn readable_objects(words: &[String]) -> anyhow::Result<(Kind, Vec<&str>)> {
    objects_by(words, |word| match word.to_lowercase().as_str() {
        "nodes" | "node" | "no" => Ok(NODE),
        "players" | "player" => Ok(PLAYER),
        _ => Kind::parse(word),
    })
}

fn objects_by(words: &[String], parse: fn(&str) -> anyhow::Result<Kind>) -> anyhow::Result<(Kind, Vec<&str>)> {
    let (first, rest) =
        words.split_first().ok_or_else(|| UsageError::new("name a kind: fleets, servers, sets or autoscalers"))?;
    let Some((kind, _)) = first.split_once('/') else {
        return Ok((parse(first)?, rest.iter().map(String::as_str).collect()));
    };
    let kind = parse(kind)?;
    let names = words.iter().map(|word| match word.split_once('/') {
        Some((of, name)) if parse(of)? == kind => Ok(name),
        _ => bail!(UsageError::new(format!("{word:?} is not of the form {}", kind.tag("NAME")))),
    });
    let names = names.collect::<anyhow::Result<_>>()?;
    Ok((kind, names))
}

#[derive(Args, Debug)]
pub(crate) struct FleetName {
    /// The Fleet: NAME, or fleet/NAME
    #[arg(value_name = "FLEET", required = true, num_args = 1..=2)]
    pub(crate) words: Vec<String>,
}

impl FleetName {
    pub(crate) fn get(&self) -> anyhow::Result<&str> {
        fleet_name(&self.words)
    }
}

pub(crate) fn fleet_name(words: &[String]) -> anyhow::Result<&str> {
    if let [name] = words
        && !name.contains('/')
    {
        return Ok(name);
    }
    match objects(words) {
        Ok((kind, names)) if kind == FLEET && names.len() == 1 => Ok(names[0]),
        _ => {
            bail!(UsageError::new(format!("expected one Fleet, as NAME or fleet/NAME, but got {:?}", words.join(" "))))
        }
    }
}

/// What to say of a name that does not exist, given those that do.
pub fn suggestion(name: &str, known: &[String]) -> String {
    match known.iter().max_by_key(|other| likeness(name, other)) {
        None => "there are none".into(),
        Some(nearest) if is_alike(name, nearest) => format!("did you mean {nearest:?}?"),
        Some(nearest) => format!("the nearest is {nearest:?}"),
    }
}

/// Whether `typed` may be a slip for `name`.
pub(crate) fn is_alike(typed: &str, name: &str) -> bool {
    likeness(typed, name) >= 70
}

/// In percent.
pub(crate) fn likeness(typed: &str, name: &str) -> u8 {
    (strsim::jaro_winkler(&typed.to_lowercase(), name) * 100.) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(Into::into).collect()
    }

    #[test]
    fn a_fleet_is_named_in_any_of_kubectls_ways() {
        for line in ["arena", "fleet/arena", "flt arena", "Fleets.agones.dev/arena"] {
            assert_eq!(fleet_name(&words(line)).unwrap(), "arena");
        }
        for line in ["gs/arena", "arena lobby", "fleet/a fleet/b"] {
            assert!(fleet_name(&words(line)).is_err(), "{line}");
        }
    }

    #[test]
    fn a_name_cannot_change_the_path_or_the_query() {
        assert_eq!(FLEET.object(Some("a b"), "c?d").unwrap(), "/apis/agones.dev/v1/namespaces/a%20b/fleets/c%3Fd");
        for name in ["", "..", "a/scale", "%2e"] {
            assert!(FLEET.object(Some("default"), name).is_err(), "{name}");
        }
    }

    #[test]
    fn the_nearest_name_is_suggested() {
        assert_eq!(suggestion("aerna", &words("lobby arena area-51")), r#"did you mean "arena"?"#);
        assert_eq!(suggestion("xyz", &words("lobby")), r#"the nearest is "lobby""#);
        assert_eq!(suggestion("xyz", &[]), "there are none");
    }
}
