//! The calls about counters and lists. Reads include the writes that are pending.
//!
//! Agones refuses all of them with the code Unknown, and its clients compare the text.

use regatta_model::{Counter, List};
use tonic::Status;

use super::{Answer, Sdk};
use crate::{
    changes::{Change, CounterEdit, ListEdit},
    ledger::Ledger,
    proto::beta,
};

impl Sdk {
    pub(crate) async fn counter(&self, name: &str) -> Answer<beta::Counter> {
        self.note("getcounter", &[name]);
        self.loaded().await;
        self.show_counter(name)
    }

    pub(crate) async fn update_counter(&self, name: &str, edit: CounterEdit) -> Answer<beta::Counter> {
        let parts = [
            ("setcapacitycounter", edit.capacity.is_some()),
            ("setcountcounter", edit.count.is_some()),
            ("updatecounter", edit.diff != 0),
        ];
        parts.iter().filter(|(_, is_given)| *is_given).for_each(|(call, _)| self.note(call, &[name]));
        self.loaded().await;
        self.submit(|ledger| {
            edit.check(counter(ledger, name)?).map_err(Status::unknown)?;
            Ok(Change::Counter { name: name.into(), edit })
        })?;
        self.show_counter(name)
    }

    pub(crate) async fn list(&self, name: &str) -> Answer<beta::List> {
        self.note("getlist", &[name]);
        self.loaded().await;
        self.show_list(name)
    }

    /// Sets the fields that `mask` names.
    pub(crate) async fn update_list(&self, wanted: beta::List, mask: &[String]) -> Answer<beta::List> {
        self.note("updatelist", &[&wanted.name]);
        if let Some(path) = mask.iter().find(|path| !is_list_field(path)) {
            return Err(Status::unknown(format!(
                "invalid argument. Field Mask Path(s): [{path}] are invalid for List. Use capacity or values"
            )));
        }
        // An empty mask stands for the fields that are set. The Node SDK sends one to set the capacity.
        let is_masked = |field, is_set| if mask.is_empty() { is_set } else { mask.iter().any(|path| path == field) };
        let capacity = is_masked("capacity", wanted.capacity != 0).then_some(wanted.capacity);
        let values = is_masked("values", !wanted.values.is_empty()).then_some(&*wanted.values);
        self.edit_list(&wanted.name, &|list| ListEdit::setting(capacity, values, list)).await
    }

    pub(crate) async fn add_list_value(&self, name: &str, value: &str) -> Answer<beta::List> {
        self.note("addlistvalue", &[name, value]);
        self.edit_list(name, &|list| ListEdit::adding(value, name, list)).await
    }

    pub(crate) async fn remove_list_value(&self, name: &str, value: &str) -> Answer<beta::List> {
        self.note("removelistvalue", &[name, value]);
        self.edit_list(name, &|list| ListEdit::removing(value, name, list)).await
    }

    async fn edit_list(
        &self,
        name: &str,
        decide: &(dyn Fn(&List) -> Result<ListEdit, String> + Sync),
    ) -> Answer<beta::List> {
        self.loaded().await;
        self.submit(|ledger| {
            let edit = decide(&list(ledger, name)?).map_err(Status::unknown)?;
            Ok(Change::List { name: name.into(), edit })
        })?;
        self.show_list(name)
    }

    fn show_counter(&self, name: &str) -> Answer<beta::Counter> {
        let Counter { count, capacity, .. } = self.with_ledger(|ledger| counter(ledger, name))?;
        Ok(beta::Counter { name: name.into(), count, capacity })
    }

    fn show_list(&self, name: &str) -> Answer<beta::List> {
        let List { capacity, values, .. } = self.with_ledger(|ledger| list(ledger, name))?;
        Ok(beta::List { name: name.into(), capacity, values })
    }
}

pub(crate) fn is_list_field(name: &str) -> bool {
    matches!(name, "name" | "capacity" | "values")
}

fn counter(ledger: &Ledger, name: &str) -> Answer<Counter> {
    ledger.counter(name).ok_or_else(|| Status::unknown(format!("counter not found: {name}")))
}

fn list(ledger: &Ledger, name: &str) -> Answer<List> {
    ledger.list(name).ok_or_else(|| Status::unknown(format!("list not found: {name}")))
}
