//! The calls that track players. In a room, they work on its named seats.

use regatta_model::{Players, seats};
use tonic::Status;

use super::Sdk;
use crate::{
    call::{self, Call, SdkResponse, SdkResult},
    changes::{ListEdit, SeatEdit},
    proto::alpha::{Bool, Count, PlayerIdList},
};

impl Sdk {
    pub(crate) async fn player_connect(&self, id: &str) -> SdkResult {
        if self.loaded().await.seats().is_none() {
            self.log_call("playerconnect", &[id]);
            return self.store(Call::PlayerConnect(id.into())).await;
        }
        let player = seats::split_ticket(id).map(|(_, player)| player).filter(|player| seats::is_valid_name(player));
        // A ticket is kept out of the log.
        self.log_call("playerconnect", player.as_slice());
        match player {
            Some(_) => self.store(Call::Seat(SeatEdit::Admit { ticket: id.into() })).await,
            None => Ok(SdkResponse::Bool(Bool { bool: false })),
        }
    }

    pub(crate) async fn player_disconnect(&self, id: &str) -> SdkResult {
        if self.loaded().await.seats().is_none() {
            self.log_call("playerdisconnect", &[id]);
            return self.store(Call::PlayerDisconnect(id.into())).await;
        }
        self.log_call("playerdisconnect", &[]);
        self.store(Call::Seat(SeatEdit::Drop { id: id.into(), at: regatta_determinism::now() })).await
    }

    pub(crate) async fn set_player_capacity(&self, capacity: i64) -> SdkResult {
        self.log_call("setplayercapacity", &[]);
        if capacity < 0 {
            return Err(Status::unknown(format!("the player capacity cannot be negative, but is {capacity}")));
        }
        let server = self.loaded().await;
        let Some(name) = seats::list_name(&server.metadata.annotations) else {
            return self.store(Call::SetPlayerCapacity(capacity)).await;
        };
        let edit = ListEdit::setting(Some(capacity), None, call::list(&server, name)?).map_err(Status::unknown)?;
        self.store(Call::UpdateList { name: name.into(), edit }).await.map(|_| SdkResponse::EMPTY)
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
        self.expected().await.players()
    }
}
