//! The calls about counters and lists.

use tonic::Status;

use super::Sdk;
use crate::{
    call::{self, Call, SdkResult},
    changes::{CounterEdit, ListEdit},
    proto::beta,
};

impl Sdk {
    pub(crate) async fn counter(&self, name: &str) -> SdkResult {
        self.log_call("getcounter", &[name]);
        call::show_counter(&self.expected().await, name)
    }

    pub(crate) async fn update_counter(&self, name: &str, edit: CounterEdit) -> SdkResult {
        let parts = [
            ("setcapacitycounter", edit.capacity.is_some()),
            ("setcountcounter", edit.count.is_some()),
            ("updatecounter", edit.diff != 0),
        ];
        parts.iter().filter(|(_, is_given)| *is_given).for_each(|(call, _)| self.log_call(call, &[name]));
        self.loaded().await;
        self.store(Call::UpdateCounter { name: name.into(), edit }).await
    }

    pub(crate) async fn list(&self, name: &str) -> SdkResult {
        self.log_call("getlist", &[name]);
        call::show_list(&self.expected().await, name)
    }

    /// Sets the fields that `mask` names.
    pub(crate) async fn update_list(&self, wanted: beta::List, mask: &[String]) -> SdkResult {
        self.log_call("updatelist", &[&wanted.name]);
        if let Some(path) = mask.iter().find(|path| !is_list_field(path)) {
            return Err(Status::unknown(format!(
                "invalid argument. Field Mask Path(s): [{path}] are invalid for List. Use capacity or values"
            )));
        }
        // An empty mask stands for the fields that are set. The Node SDK sends one to set the capacity.
        let is_masked = |field, is_set| if mask.is_empty() { is_set } else { mask.iter().any(|path| path == field) };
        let capacity = is_masked("capacity", wanted.capacity != 0).then_some(wanted.capacity);
        let values = is_masked("values", !wanted.values.is_empty()).then_some(&*wanted.values);
        self.loaded().await;
        self.store_with(&|pending| {
            // Compared with the list as the game can know it, so that no value goes which it has not seen.
            let edit = ListEdit::setting(capacity, values, call::list(&pending.projected(), &wanted.name)?);
            Ok(Call::UpdateList { name: wanted.name.clone(), edit: edit.map_err(Status::unknown)? })
        })
        .await
    }

    pub(crate) async fn add_list_value(&self, name: &str, value: &str) -> SdkResult {
        self.log_call("addlistvalue", &[name, value]);
        self.loaded().await;
        self.store(Call::AddListValue { name: name.into(), value: value.into() }).await
    }

    pub(crate) async fn remove_list_value(&self, name: &str, value: &str) -> SdkResult {
        self.log_call("removelistvalue", &[name, value]);
        self.loaded().await;
        self.store(Call::RemoveListValue { name: name.into(), value: value.into() }).await
    }
}

pub(crate) fn is_list_field(name: &str) -> bool {
    matches!(name, "name" | "capacity" | "values")
}
