//! `regatta get servers --ended`: which records to show.

use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use regatta_api::{EndReason, record::GameServerRecordSpec};

use crate::token::lifetime;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "Filters for --ended")]
pub(super) struct Filters {
    /// Only the players or the ended servers of this Fleet
    #[arg(long, value_name = "NAME", help_heading = None)]
    fleet: Option<String>,

    /// Only servers of this revision, as `rollout history` numbers them
    #[arg(long, value_name = "N")]
    revision: Option<i64>,

    /// Only servers whose image or program has this text in it
    #[arg(long, value_name = "TEXT")]
    build: Option<String>,

    /// Only servers that ran on this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// Only these reasons, such as OutOfMemory,Health
    #[arg(long, value_delimiter = ',')]
    reason: Vec<EndReason>,

    /// Only games that crashed, hung or failed to start
    #[arg(long)]
    crashed: bool,

    /// Only servers whose match was cut short, whatever did that
    #[arg(long)]
    lost: bool,

    /// Only servers that ended within this time, such as 15m or 2d
    #[arg(long, value_name = "DURATION", value_parser = lifetime)]
    since: Option<Duration>,
}

impl Filters {
    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn fleet(&self) -> Option<&str> {
        self.fleet.as_deref()
    }

    pub(super) fn is_empty_but_for_fleet(&self) -> bool {
        *self == Self { fleet: self.fleet.clone(), ..Self::default() }
    }

    pub(super) fn accept(&self, record: &GameServerRecordSpec, now: Timestamp) -> bool {
        let is_within = |limit: Duration| {
            let age = record.ended_at.as_ref().map(|time| now.duration_since(time.0));
            age.is_some_and(|age| age.is_negative() || age.unsigned_abs() <= limit)
        };
        (self.fleet.is_none() || self.fleet == record.fleet)
            && (self.revision.is_none() || self.revision == record.revision)
            && (self.node.is_none() || self.node == record.node)
            && self.build.as_ref().is_none_or(|text| record.build.contains(text))
            && (self.reason.is_empty() || self.reason.contains(&record.reason))
            && (!self.crashed || record.reason.is_fault_of_build())
            && (!self.lost || has_lost_match(record))
            && self.since.is_none_or(is_within)
    }
}

pub(crate) fn has_lost_match(record: &GameServerRecordSpec) -> bool {
    record.in_match && !record.reason.is_normal()
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_record_must_pass_every_filter() {
        let record = json!({
            "fleet": "arena", "revision": 2, "build": "game:1.4", "node": "a", "reason": "Evicted", "inMatch": true,
            "endedAt": "2030-01-01T00:00:00.000000Z",
        });
        let record = serde_json::from_value(record).unwrap();
        let accepts = |flags: &str| {
            let command = Filters::augment_args(Command::new("get").no_binary_name(true));
            let filters = Filters::from_arg_matches(&command.get_matches_from(flags.split(' '))).unwrap();
            filters.accept(&record, "2030-01-01T00:10:00Z".parse().unwrap())
        };
        assert!(accepts("--fleet arena --revision 2 --build :1.4 --node a --reason health,evicted --lost --since 1d"));
        for flags in ["--fleet are", "--revision 1", "--build 1.5", "--node b", "--reason Normal", "--since 9m"] {
            assert!(!accepts(flags), "{flags}");
        }
        assert!(!accepts("--lost --crashed"));
    }
}
