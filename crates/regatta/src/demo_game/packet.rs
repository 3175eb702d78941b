//! Reads the demo game's packets, and remembers its replies, since UDP loses some packets and repeats others.

use std::collections::VecDeque;

const MAX_REPLIES: usize = 1024;

#[derive(Debug, PartialEq)]
pub(super) struct Packet<'a> {
    pub(super) envelope: Option<Envelope<'a>>,
    pub(super) command: Command<'a>,
}

/// `TO SERVER ID`, before a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Envelope<'a> {
    /// A port passes to another server once its game has ended.
    pub(super) server: &'a str,
    pub(super) id: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Command<'a> {
    Join { ticket: &'a str },
    Drop { player: &'a str },
    Leave { player: &'a str },
    Other(&'a str),
}

impl<'a> Packet<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        // A name may hold `;` and end in a space, but it has no control characters.
        let text = text.trim_start().trim_end_matches(char::is_control);
        let (envelope, text) = match text.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["TO", server, id, rest] => (Some(Envelope { server, id }), rest),
            _ => (None, text),
        };
        let command = match text.split_once(' ') {
            Some(("JOIN", ticket)) => Command::Join { ticket },
            Some(("DROP", player)) => Command::Drop { player },
            Some(("LEAVE", player)) => Command::Leave { player },
            _ => Command::Other(text.trim()),
        };
        Self { envelope, command }
    }
}

impl Command<'_> {
    /// For the log and the reply, so without a ticket's secret.
    pub(super) fn text(self) -> String {
        match self {
            Self::Join { ticket } => format!("JOIN {}", ticket.split_once(':').map_or("", |(_, player)| player)),
            Self::Drop { player } => format!("DROP {player}"),
            Self::Leave { player } => format!("LEAVE {player}"),
            Self::Other(text) => text.into(),
        }
    }
}

/// The latest replies to packets with an id, each after its id.
#[derive(Default)]
pub(super) struct Replies(VecDeque<(String, String)>);

impl Replies {
    pub(super) fn get(&self, id: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == id).map(|(_, reply)| reply.as_str())
    }

    pub(super) fn insert(&mut self, id: &str, reply: &str) {
        self.0.truncate(MAX_REPLIES - 1);
        self.0.push_front((id.into(), reply.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_all_the_rest_of_its_packet() {
        let cases = [
            ("JOIN s3cret:ann; EXIT\n", Command::Join { ticket: "s3cret:ann; EXIT" }),
            ("DROP  zoë \r\n", Command::Drop { player: " zoë " }),
            ("LEAVE TO a b c", Command::Leave { player: "TO a b c" }),
            (" READY; LABEL a b \n", Command::Other("READY; LABEL a b")),
            ("TO nobody", Command::Other("TO nobody")),
        ];
        for (text, command) in cases {
            assert_eq!(Packet::parse(text), Packet { envelope: None, command });
        }
    }

    #[test]
    fn an_envelope_names_a_server_and_an_id() {
        let envelope = Some(Envelope { server: "room-1", id: "7" });
        assert_eq!(
            Packet::parse("TO room-1 7 DROP a b"),
            Packet { envelope, command: Command::Drop { player: "a b" } }
        );
    }

    #[test]
    fn a_secret_is_never_shown() {
        assert_eq!(Command::Join { ticket: "s3cret:ann:1" }.text(), "JOIN ann:1");
        assert_eq!(Command::Join { ticket: "s3cret" }.text(), "JOIN ");
    }

    #[test]
    fn only_the_oldest_reply_is_forgotten() {
        let mut replies = Replies::default();
        (0..=MAX_REPLIES).for_each(|id| replies.insert(&id.to_string(), &format!("reply {id}")));
        assert_eq!([replies.get("0"), replies.get("1")], [None, Some("reply 1")]);
    }
}
