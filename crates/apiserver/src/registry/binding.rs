//! `pods/binding`.

use k8s_openapi::api::core::v1::Binding;
use serde_json::{Value, json};

use super::{Registry, Transition, WriteRequest, admission::reject_if_invalid, check_preconditions};
use crate::{
    field_error,
    json::text,
    kinds::pod,
    metadata,
    status_error::{self, ApiResult},
    typed,
};

impl Registry {
    pub(crate) async fn bind(&self, request: &WriteRequest<'_>, name: &str, mut binding: Value) -> ApiResult<()> {
        let pods = request.resource;
        typed::decode::<Binding>(&mut binding)
            .map_err(|why| status_error::bad_request(format!("the body is not a Binding: {why}")))?;
        if metadata::name(&binding) != name {
            return Err(status_error::bad_request("name in URL does not match name in Binding object"));
        }
        let node = text(&binding["target"]["name"]);
        if node.is_empty() {
            return Err(pods.invalid(name, vec![field_error::required("target.name")]));
        }
        loop {
            let current = self.get(pods, request.namespace, name)?;
            check_preconditions(pods, &current, &binding["metadata"])?;
            let mut pod = current.value();
            pod::bind(&mut pod, node, regatta_determinism::now()).map_err(|why| pods.conflict(name, why))?;
            if let Some(annotations) = binding["metadata"].get("annotations") {
                json_patch::merge(&mut pod, &json!({"metadata": {"annotations": annotations}}));
                metadata::drop_empty_fields(&mut pod);
                reject_if_invalid(pods, &pod, self.field_errors(pods, &pod, None))?;
            }
            if self.compare_and_swap(&current, Transition::Replace(pod), request.dry_run).await?.is_some() {
                return Ok(());
            }
        }
    }
}
