//! What a game asks for, in a form that applies to whichever version of its server is stored by then.

mod counter;
mod list;
mod seat;
mod state;

use regatta_model::{Players, size};

pub(crate) use self::{
    counter::CounterEdit,
    list::ListEdit,
    seat::SeatEdit,
    state::{Claim, Transition, is_on_offer},
};
use crate::server::GameServer;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    State(Transition),
    Label { key: String, value: String },
    Annotation { key: String, value: String },
    Counter { name: String, edit: CounterEdit },
    List { name: String, edit: ListEdit },
    Seat(SeatEdit),
    // The players are replaced as a whole, since only the game writes them.
    Players(Players),
}

impl Change {
    /// Returns false if the server, as others have left it, cannot take all of the change.
    pub(crate) fn apply(&self, server: &mut GameServer) -> bool {
        match self {
            Self::Counter { name, edit } => {
                return server.status.counters.get_mut(name).is_some_and(|it| edit.apply(it));
            }
            Self::List { name, edit } if server.has_seats_in(name) => {
                let fits = server.status.lists.get_mut(name).is_some_and(|it| edit.apply_without_truncating(it));
                server.room().into_iter().for_each(|mut room| room.follow_list());
                return fits;
            }
            Self::List { name, edit } => return server.status.lists.get_mut(name).is_some_and(|it| edit.apply(it)),
            Self::Label { key, value } => {
                server.metadata.labels.insert(key.clone(), value.clone());
            }
            Self::Annotation { key, value } => {
                server.metadata.annotations.insert(key.clone(), value.clone());
            }
            Self::Seat(edit) => edit.apply(server),
            Self::Players(players) => server.status.players = players.clone(),
            Self::State(transition) => return transition.apply(server),
        }
        true
    }

    /// A copy of `server` with this change, unless that would grow past a limit on size.
    pub(crate) fn applied_within_limits(&self, server: &GameServer) -> Result<GameServer, &'static str> {
        let mut changed = server.clone();
        self.apply(&mut changed);
        let outgrows = |size: fn(&GameServer) -> usize, limit| {
            let after = size(&changed);
            after > limit && after > size(server)
        };
        match self {
            Self::State(_) | Self::Counter { .. } | Self::Seat(_) => Ok(changed),
            Self::Annotation { .. } if outgrows(GameServer::annotation_bytes, size::MAX_ANNOTATIONS) => {
                Err("the server's annotations would be larger than 216 KiB")
            }
            _ if outgrows(GameServer::data_bytes, size::MAX_DATA) => {
                Err("the server's labels, annotations, counters, lists and players would be larger than 1 MiB")
            }
            _ => Ok(changed),
        }
    }

    pub(crate) fn describe(&self) -> String {
        let (kind, name) = self.subject();
        format!("{kind} {name}").trim_end().into()
    }

    /// The kind of thing that changes, and its name if there are many of that kind.
    pub(crate) fn subject(&self) -> (&'static str, &str) {
        match self {
            Self::State(_) => ("state", ""),
            Self::Label { key, .. } => ("label", key),
            Self::Annotation { key, .. } => ("annotation", key),
            Self::Counter { name, .. } => ("counter", name),
            Self::List { name, .. } => ("list", name),
            Self::Seat(_) => ("seats", ""),
            Self::Players(_) => ("players", ""),
        }
    }

    /// Takes in the next change to the same subject, or hands it back if the two must stay apart.
    pub(crate) fn coalesce(&mut self, next: Self) -> Option<Self> {
        match (self, next) {
            (Self::Counter { edit, .. }, Self::Counter { name, edit: next }) => {
                edit.coalesce(next).map(|edit| Self::Counter { name, edit })
            }
            (Self::List { edit, .. }, Self::List { name, edit: next }) => {
                edit.coalesce(next).map(|edit| Self::List { name, edit })
            }
            (Self::State(last), Self::State(next)) => (*last != next).then_some(Self::State(next)),
            (Self::Seat(_), next) => Some(next),
            (earlier, next) => {
                *earlier = next;
                None
            }
        }
    }

    /// About how many bytes of memory it holds.
    pub(crate) fn size(&self) -> usize {
        let size = |text: &String| size_of::<String>() + text.len();
        let contents = match self {
            Self::State(_) | Self::Counter { .. } => 0,
            Self::Label { value, .. } | Self::Annotation { value, .. } => value.len(),
            Self::List { edit, .. } => edit.values().map(size).sum(),
            Self::Seat(edit) => edit.text().len(),
            Self::Players(players) => players.ids.iter().flatten().map(size).sum(),
        };
        size_of::<Self>() + self.subject().1.len() + contents
    }
}
