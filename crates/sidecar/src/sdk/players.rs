//! The calls that track players. Reads include the writes that are pending.

use regatta_model::Players;
use tonic::Status;

use super::{Answer, Sdk};
use crate::{
    changes::Change,
    proto::{
        Empty,
        alpha::{Bool, Count, PlayerIdList},
    },
};

impl Sdk {
    pub(crate) async fn player_connect(&self, id: &str) -> Answer<Bool> {
        self.note("playerconnect", &[id]);
        self.edit_players(&|ids, capacity| {
            if ids.iter().any(|connected| connected == id) {
                return Ok(());
            }
            if ids.len() as i64 >= *capacity {
                return Err(Status::unknown("players are already at capacity"));
            }
            ids.push(id.into());
            Ok(())
        })
        .await
    }

    pub(crate) async fn player_disconnect(&self, id: &str) -> Answer<Bool> {
        self.note("playerdisconnect", &[id]);
        self.edit_players(&|ids, _| {
            ids.retain(|connected| connected != id);
            Ok(())
        })
        .await
    }

    /// A lower capacity removes nobody.
    pub(crate) async fn set_player_capacity(&self, wanted: i64) -> Answer {
        self.note("setplayercapacity", &[]);
        if wanted < 0 {
            return Err(Status::unknown(format!("the player capacity cannot be negative, but is {wanted}")));
        }
        self.edit_players(&|_, capacity| {
            *capacity = wanted;
            Ok(())
        })
        .await?;
        Ok(Empty {})
    }

    pub(crate) async fn player_capacity(&self) -> Count {
        self.note("getplayercapacity", &[]);
        Count { count: self.players().await.capacity }
    }

    pub(crate) async fn player_count(&self) -> Count {
        self.note("getplayercount", &[]);
        Count { count: self.players().await.count }
    }

    pub(crate) async fn is_player_connected(&self, id: &str) -> Bool {
        self.note("isplayerconnected", &[id]);
        Bool { bool: self.players().await.ids.iter().flatten().any(|connected| connected == id) }
    }

    pub(crate) async fn connected_players(&self) -> PlayerIdList {
        self.note("getconnectedplayers", &[]);
        PlayerIdList { list: self.players().await.ids.unwrap_or_default() }
    }

    async fn players(&self) -> Players {
        self.loaded().await;
        self.with_ledger(|ledger| ledger.players().clone())
    }

    /// Lets `edit` change the ids and the capacity, and says whether anyone came or went.
    async fn edit_players(&self, edit: &(dyn Fn(&mut Vec<String>, &mut i64) -> Answer<()> + Sync)) -> Answer<Bool> {
        self.loaded().await;
        let mut came_or_went = false;
        self.submit(|ledger| {
            let mut players = ledger.players().clone();
            let ids = players.ids.get_or_insert_default();
            let before = ids.len();
            edit(ids, &mut players.capacity)?;
            (came_or_went, players.count) = (ids.len() != before, ids.len() as i64);
            Ok(Change::Players(players))
        })?;
        Ok(Bool { bool: came_or_went })
    }
}
