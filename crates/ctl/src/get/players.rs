//! `regatta get players`: the seats of rooms. No ticket leaves this file.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use jiff::Timestamp;
use kube::ResourceExt;
use regatta_api::{GameServer, keys};
use regatta_model::seats::{self, Seat, SeatState};
use serde::Serialize;
use serde_json::json;

use super::{Format, Options, columns::Row};
use crate::{
    NegativeAnswer, UsageError, formats,
    kinds::{PLAYER, SERVER},
    output::{Tone, emit, note, say},
    records,
    session::{Session, decode, none_on},
    summary,
    table::{Cell, Table, cell, since, with_header},
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum State {
    Held,
    Admitted,
    Dropped,
    /// The game put the value in the list itself.
    Added,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Player<'a> {
    name: &'a str,
    namespace: &'a str,
    server: &'a str,
    fleet: &'a str,
    address: String,
    state: State,
    /// By the clock of whoever started the time.
    expires_at: Option<Timestamp>,
}

pub(super) async fn run(options: &Options, names: &[&str]) -> anyhow::Result<()> {
    ensure!(
        !options.watch,
        UsageError::new("--watch is not for players; `regatta get servers --watch` follows the seats taken")
    );
    let is_search = options.all_namespaces || options.selector.is_some();
    ensure!(
        options.server.is_none() || !is_search,
        UsageError::new("give either --server, or --selector and --all-namespaces")
    );
    let session = options.target.connect()?;
    let servers = servers(options, &session).await?;
    let is_wanted = |player: &Player| {
        (names.is_empty() || names.contains(&player.name))
            && options.filters.fleet().is_none_or(|it| it == player.fleet)
    };
    let mut players = Vec::from_iter(servers.iter().flat_map(players_of).filter(is_wanted));
    players.sort_by_key(|player| (player.namespace, player.fleet, player.server));
    print(options, &players)?;

    let place = place(options, &session);
    let absent = names.iter().filter(|name| !players.iter().any(|player| player.name == **name));
    let absent = Vec::from_iter(absent.map(|name| format!("{name:?}")));
    if !absent.is_empty() {
        bail!(NegativeAnswer(format!("no seat for {} in {place}", absent.join(", "))));
    }
    if players.is_empty() && !matches!(options.output, Some(Format::Json | Format::Yaml)) {
        note(format_args!("No players in {place}."));
    }
    Ok(())
}

async fn servers(options: &Options, session: &Session) -> anyhow::Result<Vec<GameServer>> {
    if let Some(name) = &options.server {
        return match session.find(&session.path(&SERVER, name)?).await? {
            Some(server) => Ok(vec![decode(server)?]),
            None => Err(records::missing_server(session, name).await),
        };
    }
    let of_fleet = options.filters.fleet().map(|fleet| format!("{}={fleet}", keys::FLEET));
    let selector =
        Vec::from_iter(options.selector.clone().filter(|text| !text.is_empty()).into_iter().chain(of_fleet)).join(",");
    let servers = session.list(&SERVER, options.namespace(session), &[("labelSelector", &selector)]).await?.items;
    // A misspelt Fleet must not pass for an empty one.
    if let Some(fleet) = options.filters.fleet().filter(|_| servers.is_empty() && !options.all_namespaces) {
        none_on(403, session.fleet(fleet).await)?;
    }
    servers.into_iter().map(decode).collect()
}

fn place(options: &Options, session: &Session) -> String {
    let server = options.server.as_ref().map(|name| format!("server {name:?}"));
    let fleet = options.filters.fleet().map(|name| format!("Fleet {name:?}"));
    let namespace = options.namespace(session).map_or("any namespace".into(), |name| format!("namespace {name:?}"));
    Vec::from_iter(server.into_iter().chain(fleet).chain([namespace, session.title.clone()])).join(" of ")
}

/// In the order in which they joined. The seats of a room end with it.
pub(crate) fn players_of(server: &GameServer) -> Vec<Player<'_>> {
    let Some(status) = server.status.as_ref().filter(|_| !server.is_leaving() && !server.state().is_final()) else {
        return Vec::new();
    };
    let list = seats::list_name(server.annotations()).and_then(|name| status.lists.get(name));
    let seats: HashMap<_, _> = Seat::all(server.annotations()).map(|seat| (seat.player, seat)).collect();
    let names = list.into_iter().flat_map(|list| &list.values);
    let players = names.map(|name| {
        let (state, deadline) = match seats.get(name.as_str()).map(|seat| (seat.state, seat.deadline)) {
            Some((SeatState::Held, deadline)) => (State::Held, Some(deadline)),
            Some((SeatState::Dropped, deadline)) => (State::Dropped, Some(deadline)),
            Some((SeatState::Admitted, _)) => (State::Admitted, None),
            None => (State::Added, None),
        };
        Player {
            name,
            namespace: server.metadata.namespace.as_deref().unwrap_or_default(),
            server: server.metadata.name.as_deref().unwrap_or_default(),
            fleet: summary::fleet_of(server),
            address: summary::endpoint(&status.address, &status.ports),
            state,
            expires_at: deadline.and_then(|deadline| Timestamp::from_millisecond(deadline).ok()),
        }
    });
    players.collect()
}

fn print(options: &Options, players: &[Player]) -> anyhow::Result<()> {
    // Even for one name, which may have a seat in each Fleet.
    let list = || json!({"apiVersion": "v1", "kind": "List", "items": players});
    match options.output {
        Some(Format::Json) => emit(formats::json(&list())),
        Some(Format::Yaml) => emit(formats::yaml(&list())?),
        Some(Format::Name) => players.iter().for_each(|player| say(PLAYER.tag(player.name))),
        Some(Format::Wide) | None => emit(table(options, players, Timestamp::now())),
    }
    Ok(())
}

/// The seats of one room, under a header. There are no rows if it has none.
pub(crate) fn seats_table(server: &GameServer, now: Timestamp) -> Vec<Vec<Cell>> {
    let titles = ["NAME", "STATE", "EXPIRES"];
    let shown = |player| row(&player, now).into_iter().filter(|(title, _)| titles.contains(title));
    let rows = players_of(server).into_iter().map(|player| shown(player).map(|(_, cell)| cell).collect());
    with_header(&titles, rows)
}

fn table(options: &Options, players: &[Player], now: Timestamp) -> String {
    let is_shown = |(title, _): &(&str, Cell)| match *title {
        "NAMESPACE" => options.all_namespaces,
        "ADDRESS" => options.output == Some(Format::Wide),
        _ => true,
    };
    let shown = |player| row(player, now).into_iter().filter(is_shown);
    let header = players.first().filter(|_| !options.no_headers);
    let header = header.map(|first| Vec::from_iter(shown(first).map(|(title, _)| cell(title))));
    let rows = players.iter().map(|player| Vec::from_iter(shown(player).map(|(_, cell)| cell)));
    Table::default().render(&Vec::from_iter(header.into_iter().chain(rows)))
}

fn row(player: &Player, now: Timestamp) -> Row {
    let tone = match player.state {
        State::Admitted => Tone::Good,
        State::Held | State::Dropped => Tone::Busy,
        State::Added => Tone::Plain,
    };
    vec![
        ("NAMESPACE", cell(player.namespace)),
        ("NAME", cell(player.name)),
        ("SERVER", cell(player.server)),
        ("FLEET", cell(player.fleet)),
        ("STATE", Cell::toned(format!("{:?}", player.state), tone)),
        ("EXPIRES", cell(player.expires_at.map(|deadline| since(now, deadline)).unwrap_or_default())),
        ("ADDRESS", cell(&player.address)),
    ]
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use serde_json::Value;

    use super::*;
    use crate::fixtures::merged;

    fn room(changes: Value) -> GameServer {
        let holders = "h 60000 SECRET:ann\na 5 SECRET:bob\nd 1000 SECRET:cy\nh 60000 SECRET:removed\n";
        let annotations = json!({keys::SEATS: "players", keys::SEAT_HOLDERS: holders});
        let lists = json!({"players": {"values": ["ann", "bob", "cy", "\u{1b}[2J"]}, "maps": {"values": ["reef"]}});
        let server = json!({
            "metadata": {"name": "one", "namespace": "ns", "labels": {keys::FLEET: "chat"}, "annotations": annotations},
            "spec": {"template": {}},
            "status": {"state": "Allocated", "address": "::1", "ports": [{"name": "game", "port": 7}], "lists": lists},
        });
        merged(server, changes)
    }

    fn lines(flags: &str) -> Vec<String> {
        let command = Options::augment_args(Command::new("get").no_binary_name(true));
        let options = Options::from_arg_matches(&command.get_matches_from(flags.split(' '))).unwrap();
        let text = table(&options, &players_of(&room(json!({}))), Timestamp::constant(18, 0));
        text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
    }

    #[test]
    fn each_value_of_the_list_is_a_row_with_its_state_and_the_time_left() {
        let expected = [
            "NAME SERVER FLEET STATE EXPIRES",
            "ann one chat Held 42s",
            "bob one chat Admitted -",
            "cy one chat Dropped 0s",
            r"\u{1b}[2J one chat Added -",
        ];
        assert_eq!(lines("players"), expected);
        assert_eq!(lines("players -A -o wide --no-headers")[0], "ns ann one chat Held 42s [::1]:7");
    }

    #[test]
    fn a_player_has_these_fields_and_no_ticket() {
        let expected = json!({
            "name": "ann", "namespace": "ns", "server": "one", "fleet": "chat", "address": "[::1]:7", "state": "Held",
            "expiresAt": "1970-01-01T00:01:00Z",
        });
        assert_eq!(json!(players_of(&room(json!({})))[0]), expected);
    }

    #[test]
    fn only_a_room_that_has_not_ended_has_players() {
        for changes in [
            json!({"metadata": {"annotations": {keys::SEATS: null}}}),
            json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}),
            json!({"status": {"state": "Unhealthy"}}),
        ] {
            assert!(players_of(&room(changes.clone())).is_empty(), "{changes}");
        }
    }
}
