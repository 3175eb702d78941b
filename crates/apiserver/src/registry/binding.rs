//! `pods/binding`.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Binding;
use serde_json::{Value, json};

use super::{Next, Registry, Request, admission::refuse_if_any, check_preconditions};
use crate::{
    failure::{self, Outcome},
    fault,
    json::text,
    kinds::{pod, typed},
    metadata,
};

impl Registry {
    pub(crate) async fn bind(&self, request: &Request<'_>, name: &str, mut binding: Value) -> Outcome<()> {
        let pods = request.resource;
        typed::decode::<Binding>(&mut binding)
            .map_err(|why| failure::bad_request(format!("the body is not a Binding: {why}")))?;
        if metadata::name(&binding) != name {
            return Err(failure::bad_request("name in URL does not match name in Binding object"));
        }
        let node = text(&binding["target"]["name"]);
        if node.is_empty() {
            return Err(failure::invalid(pods, name, vec![fault::required("target.name")]));
        }
        loop {
            let current = self.get(pods, request.namespace, name)?;
            check_preconditions(pods, &current, &binding["metadata"])?;
            let mut pod = current.value();
            pod::bind(&mut pod, node, Timestamp::now()).map_err(|why| failure::conflict(pods, name, why))?;
            if let Some(annotations) = binding["metadata"].get("annotations") {
                json_patch::merge(&mut pod, &json!({"metadata": {"annotations": annotations}}));
                metadata::tidy(&mut pod);
                refuse_if_any(pods, &pod, self.find_faults(pods, &pod, None))?;
            }
            if self.swap(&current, Next::Replace(pod), request.dry_run).await?.is_some() {
                return Ok(());
            }
        }
    }
}
