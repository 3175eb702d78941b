//! From format 1 to format 2: stored Pod templates go on as they ran.
//!
//! The releases of format 1 ran every container as a process, and without most of its fields. An `emptyDir` that now
//! hid a real folder, or a limit that now killed, would lose a world or a match. So each template gets the
//! annotations that keep its old meaning.
//!
//! A released migration never changes, so this one does not ask the node agent what it honours today. Templates that
//! are equivalent must stay so, or their Fleet would roll, so nothing here depends on spelling.

use std::collections::BTreeSet;

use regatta_manifest::items;
use regatta_model::{SDK_PROBE_PORT, keys};
use serde_json::{Value, json};

/// What format 1 ignored, and format 2 acts on or refuses, whatever its content.
const POD_FIELDS: [&str; 3] = ["resources", "runtimeClassName", "securityContext"];
const CONTAINER_FIELDS: [&str; 4] = ["lifecycle", "resources", "securityContext", "volumeDevices"];
const TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
pub(super) const FIELD_MANAGER: &str = "regatta-migration";

pub(super) fn to_format_2(object: &mut Value) {
    let server = match (text(&object["apiVersion"]), text(&object["kind"])) {
        ("agones.dev/v1", "Fleet" | "GameServerSet") => Some("/spec/template/spec"),
        ("agones.dev/v1", "GameServer") => Some("/spec"),
        ("apps/v1", "ControllerRevision") if object["metadata"]["labels"][keys::FLEET].is_string() => {
            Some("/data/spec/template/spec")
        }
        ("v1", "Pod") => None,
        _ => return,
    };
    let path = server.map(|server| format!("{server}/template")).unwrap_or_default();
    let Some(pod) = object.pointer(&path) else { return };
    let template =
        Template { pod: &pod["spec"], server: server.and_then(|at| object.pointer(at)).unwrap_or(&Value::Null) };
    let lists = [(keys::LOCAL_IMAGES, template.local_images()), (keys::IGNORED_FIELDS, template.ignored_fields())];
    let annotations = lists.into_iter().filter(|(_, list)| !list.is_empty());
    let annotations: Vec<_> = annotations.map(|(key, list)| (key, Vec::from_iter(list).join(","))).collect();
    if !annotations.is_empty() {
        annotate(object, &path, &annotations);
    }
}

/// The annotations get an owner. Otherwise a server-side apply that drops the last label beside them would take them too.
fn annotate(object: &mut Value, template: &str, annotations: &[(&str, String)]) {
    let path = format!("{template}/metadata/annotations");
    let Some(map) = path.split('/').skip(1).try_fold(&mut *object, child) else { return };
    let mut owned = json!({});
    for (key, value) in annotations {
        let Some(entry) = child(map, key) else { return };
        *entry = value.as_str().into();
        owned[format!("f:{key}")] = json!({});
    }
    let fields = path.split('/').skip(1).collect::<Vec<_>>().into_iter().rev();
    let owner = json!({
        "manager": FIELD_MANAGER, "operation": "Update", "apiVersion": object["apiVersion"], "fieldsType": "FieldsV1",
        "fieldsV1": fields.fold(owned, |inner, field| json!({format!("f:{field}"): inner})),
    });
    if let Some(Value::Array(owners)) = object.pointer_mut("/metadata/managedFields") {
        owners.push(owner);
    }
}

/// Makes the field if it is missing. `None` if `parent` can have no fields, since a revision's data may be anything.
fn child<'a>(parent: &'a mut Value, field: &str) -> Option<&'a mut Value> {
    (parent.is_object() || parent.is_null()).then(|| &mut parent[field])
}

struct Template<'a> {
    pod: &'a Value,
    /// The spec of the server that the Pod is for. It is null for a stored Pod, which has its ports already.
    server: &'a Value,
}

impl Template<'_> {
    fn containers(&self) -> impl Iterator<Item = &Value> {
        let init = items(&self.pod["initContainers"]).filter(|init| init["name"] != keys::SIDECAR_CONTAINER);
        init.chain(items(&self.pod["containers"]))
    }

    fn local_images(&self) -> BTreeSet<String> {
        let images = self.containers().filter(|container| is_set(&container["command"])).map(|it| text(&it["image"]));
        images.filter(|image| !["", keys::LOCAL_IMAGE].contains(image)).map(str::to_owned).collect()
    }

    fn ignored_fields(&self) -> BTreeSet<String> {
        let mut of_pod: Vec<_> = POD_FIELDS.into_iter().filter(|field| is_set(&self.pod[field])).collect();
        if self.pod["hostUsers"] == false {
            of_pod.push("hostUsers");
        }
        // A Pod now waits for its claims, mounted or not.
        if items(&self.pod["volumes"]).any(|volume| is_set(&volume["persistentVolumeClaim"])) {
            of_pod.push("volumes");
        }
        let of_containers = self.containers().flat_map(|container| {
            let name = text(&container["name"]);
            self.ignored_in(container).into_iter().map(move |field| format!("{name}.{field}"))
        });
        of_pod.into_iter().map(str::to_owned).chain(of_containers).collect()
    }

    fn ignored_in(&self, container: &Value) -> Vec<String> {
        let mut fields: Vec<_> = CONTAINER_FIELDS.into_iter().filter(|field| is_set(&container[field])).collect();
        if items(&container["volumeMounts"]).any(|mount| mount["mountPath"] != TOKEN_FOLDER) {
            fields.push("volumeMounts");
        }
        for field in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let probe = &container[field];
            let asks_own_port = self.asks_own_port(container, probe);
            let ran = field == "livenessProbe" && asks_own_port && !is_set(&probe["httpGet"]["httpHeaders"]);
            if !ran && (asks_own_port || is_set(&probe["exec"])) {
                fields.push(field);
            }
        }
        let variables = items(&container["env"]).filter(|variable| is_set(&variable["valueFrom"]["resourceFieldRef"]));
        let variables = variables.map(|variable| format!("env.{}", text(&variable["name"])));
        fields.into_iter().map(str::to_owned).chain(variables).collect()
    }

    /// Whether it asks the SDK or a public port of the container, without TLS. A process gets no other request.
    fn asks_own_port(&self, container: &Value, probe: &Value) -> bool {
        let [get, socket] = ["httpGet", "tcpSocket"].map(|action| &probe[action]);
        let action = if is_set(get) { get } else { socket };
        if action["scheme"] == "HTTPS" || is_set(&action["host"]) {
            return false;
        }
        let has_sdk = !self.server.is_null()
            || items(&self.pod["initContainers"]).any(|init| init["name"] == keys::SIDECAR_CONTAINER);
        let path = format!("/{}", text(&get["path"]).trim_start_matches('/'));
        let asks_sdk = has_sdk && action["port"] == SDK_PROBE_PORT && path == keys::GAME_HEALTH_PATH;
        asks_sdk || (is_set(&action["port"]) && self.is_public_tcp_port(container, &action["port"]))
    }

    /// A Pod's container has its own ports first, and then those that the server gives it, which have no name.
    fn is_public_tcp_port(&self, container: &Value, wanted: &Value) -> bool {
        let mut own = items(&container["ports"]).filter(|port| port["protocol"] != "UDP");
        if let Some(port) = own.find(|port| port["containerPort"] == *wanted || port["name"] == *wanted) {
            return port["hostPort"].as_u64().is_some_and(|number| number > 0);
        }
        let game = match self.pod["containers"].as_array().map(Vec::as_slice) {
            Some([only]) => &only["name"],
            _ => &self.server["container"],
        };
        items(&self.server["ports"]).any(|port| {
            let owner = if is_set(&port["container"]) { &port["container"] } else { game };
            *owner == container["name"]
                && port["containerPort"] == *wanted
                && matches!(text(&port["protocol"]), "TCP" | "TCPUDP")
                && matches!(text(&port["portPolicy"]), "" | "Dynamic" | "Static")
        })
    }
}

/// Empty means the same as absent, at any depth.
fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => fields.values().any(is_set),
        Value::Bool(_) | Value::Number(_) => true,
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests;
