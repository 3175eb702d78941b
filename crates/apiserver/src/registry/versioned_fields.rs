//! Keeping `managedFields` where managers write in different versions.
//!
//! Only a conversion can tell what a field of one version is in another. So the object is converted with and
//! without a change, and the two results are compared.

use serde_json::Value;

use super::{Apply, Edit, Registry, Target, WriteRequest, managed_fields};
use crate::{
    catalog::{Resource, Version},
    fieldmanager::{FieldSet, Operation},
    status_error::ApiResult,
};

impl Registry {
    /// What an apply makes of `live`, if there are owners in other versions.
    pub(super) async fn merge_across_versions(
        &self,
        request: &WriteRequest<'_>,
        apply: &Apply,
        live: &Value,
    ) -> ApiResult<Option<Value>> {
        let resource = request.resource;
        let Some(versions) = &resource.versions else { return Ok(None) };
        let mut managed = managed_fields::stored(live, resource);
        if managed.other_versions().is_empty() {
            return Ok(None);
        }
        let (merged, mut kept) = apply.overlay(live, request)?;
        let previous = managed.take(&request.manager(Operation::Apply));
        kept.extend(&managed.owned_in(None));
        let given_up = match previous {
            Some((None, fields)) => fields,
            Some((Some(name), fields)) if versions.all.contains_key(&name) => {
                let fields = fields.difference(&managed.owned_in(Some(&name)));
                self.translate(resource, &merged, (&name, &versions.all[&name]), &fields).await?
            }
            _ => FieldSet::default(),
        };
        let mut given_up = given_up.difference(&kept);
        for name in managed.other_versions() {
            let Some(version) = versions.all.get(&name).filter(|_| !given_up.is_empty()) else { continue };
            let before = self.convert_one(resource, merged.clone(), &name).await?;
            let after = self.convert_one(resource, resource.layout().without(&merged, &given_up), &name).await?;
            let lost = version.layout().removed(&before, &after);
            let unowned = lost.difference(&managed.owned_in(Some(&name)));
            if unowned != lost {
                let may_go = self.translate(resource, &merged, (&name, version), &unowned).await?;
                given_up = given_up.intersection(&may_go);
            }
        }
        Ok(Some(resource.layout().without(&merged, &given_up)))
    }

    /// The fields of `object` that go with these fields of another version.
    async fn translate(
        &self,
        resource: &Resource,
        object: &Value,
        (name, version): (&str, &Version),
        fields: &FieldSet,
    ) -> ApiResult<FieldSet> {
        let with = self.convert_one(resource, object.clone(), name).await?;
        let without = version.layout().without(&with, fields);
        let here = resource.api_version();
        let with = self.convert_one(resource, with, &here).await?;
        let without = self.convert_one(resource, without, &here).await?;
        Ok(resource.layout().removed(&with, &without))
    }

    /// Takes the fields that `sent` changes from their owners in other versions. An apply needs force for that.
    pub(super) async fn track_across_versions(
        &self,
        request: &WriteRequest<'_>,
        edit: &Edit,
        sent: &mut Value,
        old: &Value,
    ) -> ApiResult<()> {
        let resource = request.resource;
        let Some(versions) = &resource.versions else { return Ok(()) };
        let mut managed = managed_fields::stored(sent, resource);
        // The count of a Scale has another path in each version.
        let target = if let Target::Status = request.target { Target::Status } else { Target::Whole };
        for name in managed.other_versions() {
            let Some(version) = versions.all.get(&name) else {
                managed.forget(&name);
                continue;
            };
            let after = match self.convert_one(resource, sent.clone(), &name).await {
                // The 422 that follows says more than a webhook that could not read the object.
                Err(_) if !self.field_errors(resource, sent, Some(old)).is_empty() => return Ok(()),
                converted => converted?,
            };
            let before = self.convert_one(resource, old.clone(), &name).await?;
            let [before, after] =
                [&before, &after].map(|object| managed_fields::ownable_part(object, resource, target));
            let conflicts = managed.overwrite_in(&name, &before, &after, version.layout());
            if matches!(edit, Edit::Apply(Apply { force: false, .. })) && !conflicts.is_empty() {
                return Err(conflicts.to_error(&name));
            }
        }
        managed_fields::record(&managed, sent, resource)
    }
}
