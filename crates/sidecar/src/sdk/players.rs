//! The calls that track players.

use regatta_model::Players;
use tonic::Status;

use super::Sdk;
use crate::{
    call::{Call, SdkResult},
    proto::alpha::{Bool, Count, PlayerIdList},
};

impl Sdk {
    pub(crate) async fn player_connect(&self, id: &str) -> SdkResult {
        self.log_call("playerconnect", &[id]);
        self.loaded().await;
        self.store(Call::PlayerConnect(id.into())).await
    }

    pub(crate) async fn player_disconnect(&self, id: &str) -> SdkResult {
        self.log_call("playerdisconnect", &[id]);
        self.loaded().await;
        self.store(Call::PlayerDisconnect(id.into())).await
    }

    pub(crate) async fn set_player_capacity(&self, capacity: i64) -> SdkResult {
        self.log_call("setplayercapacity", &[]);
        if capacity < 0 {
            return Err(Status::unknown(format!("the player capacity cannot be negative, but is {capacity}")));
        }
        self.loaded().await;
        self.store(Call::SetPlayerCapacity(capacity)).await
    }

    pub(crate) async fn player_capacity(&self) -> Count {
        self.log_call("getplayercapacity", &[]);
        Count { count: self.players().await.capacity }
    }

    pub(crate) async fn player_count(&self) -> Count {
        self.log_call("getplayercount", &[]);
        Count { count: self.players().await.count }
    }

    pub(crate) async fn is_player_connected(&self, id: &str) -> Bool {
        self.log_call("isplayerconnected", &[id]);
        Bool { bool: self.players().await.ids.iter().flatten().any(|connected| connected == id) }
    }

    pub(crate) async fn connected_players(&self) -> PlayerIdList {
        self.log_call("getconnectedplayers", &[]);
        PlayerIdList { list: self.players().await.ids.unwrap_or_default() }
    }

    async fn players(&self) -> Players {
        self.expected().await.status.players
    }
}
