//! The columns of each kind.

use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{Fleet, FleetAutoscaler, GameServer, GameServerSet};
use serde_json::Value;

use crate::{
    kinds::{AUTOSCALER, FLEET, Kind, SET},
    session::decode,
    summary::{self, StatusSummary},
    table::{Cell, age, cell, since},
};

pub(super) struct Columns {
    titles: &'static [&'static str],
    /// How many of them only `-o wide` shows. They come last.
    wide: usize,
    cells: fn(Value, Timestamp) -> anyhow::Result<Vec<Cell>>,
}

impl Columns {
    pub(super) fn of(kind: &Kind) -> Self {
        if *kind == FLEET {
            let titles = &["NAME", "DESIRED", "CURRENT", "READY", "ALLOCATED", "STATUS", "AGE", "RESERVED", "BUILD"];
            Self { titles, wide: 2, cells: |object, now| Ok(fleet(&decode(object)?, now)) }
        } else if *kind == SET {
            let titles = &["NAME", "REVISION", "DESIRED", "CURRENT", "READY", "ALLOCATED", "STATUS", "AGE", "BUILD"];
            Self { titles, wide: 1, cells: |object, now| Ok(set(&decode(object)?, now)) }
        } else if *kind == AUTOSCALER {
            let titles = &["NAME", "FLEET", "POLICY", "CURRENT", "DESIRED", "STATUS", "AGE", "SCALED", "MESSAGE"];
            Self { titles, wide: 2, cells: |object, now| Ok(autoscaler(&decode(object)?, now)) }
        } else {
            let titles = &["NAME", "STATE", "ADDRESS", "SEATS", "FLEET", "AGE", "NODE", "CAUSE"];
            Self { titles, wide: 2, cells: |object, now| Ok(server(&decode(object)?, now)) }
        }
    }

    pub(super) fn header(&self, is_wide: bool) -> Vec<Cell> {
        self.cut(self.titles.iter().map(cell).collect(), is_wide)
    }

    pub(super) fn row(&self, object: Value, is_wide: bool, now: Timestamp) -> anyhow::Result<Vec<Cell>> {
        Ok(self.cut((self.cells)(object, now)?, is_wide))
    }

    fn cut(&self, mut cells: Vec<Cell>, is_wide: bool) -> Vec<Cell> {
        cells.truncate(self.titles.len() - if is_wide { 0 } else { self.wide });
        cells
    }
}

fn word(status_summary: &StatusSummary) -> Cell {
    Cell::toned(&status_summary.word, status_summary.tone)
}

fn fleet(fleet: &Fleet, now: Timestamp) -> Vec<Cell> {
    let status = fleet.status.clone().unwrap_or_default();
    vec![
        cell(fleet.name_any()),
        cell(fleet.spec.replicas.unwrap_or(0)),
        cell(status.replicas),
        cell(status.ready_replicas),
        cell(status.allocated_replicas),
        word(&summary::of_fleet(fleet)),
        cell(age(&fleet.metadata, now)),
        cell(status.reserved_replicas),
        cell(summary::build(&fleet.spec.template)),
    ]
}

fn set(set: &GameServerSet, now: Timestamp) -> Vec<Cell> {
    let status = set.status.clone().unwrap_or_default();
    vec![
        cell(set.name_any()),
        cell(summary::revision(set).map(|number| number.to_string()).unwrap_or_default()),
        cell(set.spec.replicas),
        cell(status.replicas),
        cell(status.ready_replicas),
        cell(status.allocated_replicas),
        word(&summary::of_set(set)),
        cell(age(&set.metadata, now)),
        cell(summary::build(&set.spec.template)),
    ]
}

fn autoscaler(autoscaler: &FleetAutoscaler, now: Timestamp) -> Vec<Cell> {
    let status = autoscaler.status.clone().unwrap_or_default();
    let status_summary = summary::of_autoscaler(autoscaler);
    vec![
        cell(autoscaler.name_any()),
        cell(&autoscaler.spec.fleet_name),
        cell(format!("{:?}", autoscaler.spec.policy.kind)),
        cell(status.current_replicas),
        cell(status.desired_replicas),
        word(&status_summary),
        cell(age(&autoscaler.metadata, now)),
        cell(status.last_scale_time.map(|time| since(time.0, now)).unwrap_or_default()),
        cell(status_summary.message),
    ]
}

fn server(server: &GameServer, now: Timestamp) -> Vec<Cell> {
    let status = server.status.clone().unwrap_or_default();
    let status_summary = summary::of_server(server);
    let seats = summary::seats(server).into_iter().map(|(name, used, capacity)| format!("{name}={used}/{capacity}"));
    vec![
        cell(server.name_any()),
        word(&status_summary),
        cell(summary::endpoint(&status.address, &status.ports)),
        cell(seats.collect::<Vec<_>>().join(",")),
        cell(summary::fleet_of(server)),
        cell(age(&server.metadata, now)),
        cell(status.node_name),
        cell(status_summary.message),
    ]
}
