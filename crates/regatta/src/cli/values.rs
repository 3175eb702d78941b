//! Parsers of the flags' values.

use std::{ops::RangeInclusive, path, time::Duration};

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use regatta_tls::Mode;

pub(super) fn tls_mode() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(["mutual", "server", "off"]).map(|name| match name.as_str() {
        "server" => Mode::Server,
        "off" => Mode::Off,
        _ => Mode::Mutual,
    })
}

pub(super) fn certificate_lifetime(text: &str) -> Result<Duration, String> {
    let parsed = regatta_ctl::duration(text).ok();
    let allowed = Duration::from_secs(30)..=Duration::from_hours(100 * 8760);
    parsed.filter(|lifetime| allowed.contains(lifetime)).ok_or("expected a duration from 30s to 876000h".into())
}

pub(super) fn named_port_range(text: &str) -> Result<(String, RangeInclusive<u16>), String> {
    let (name, range) = text.split_once('=').unwrap_or((regatta_api::server::DEFAULT_RANGE, text));
    Ok((name.into(), port_range(range)?))
}

pub(super) fn port_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let port = |text: &str| text.trim().parse().ok().filter(|port| *port > 0);
    match text.split_once('-').and_then(|(min, max)| Some(port(min)?..=port(max)?)) {
        Some(range) if range.is_empty() => Err("the lower port comes first".into()),
        Some(range) => Ok(range),
        None => Err("expected two ports from 1 to 65535, such as 7000-8000".into()),
    }
}

pub(super) fn image_mapping(text: &str) -> anyhow::Result<(String, Vec<String>)> {
    let parts = text.split_once('=').filter(|(image, _)| !image.is_empty());
    let (image, command) = parts.context("expected IMAGE=COMMAND, such as 'my-game:1=./server --fast'")?;
    let mut words = shlex::split(command).context("the command has a quote that is not closed")?;
    let program = words.first_mut().context("the command is empty")?;
    // The path was typed here, so a container's `workingDir` must not change what it means.
    if program.contains('/') && !program.starts_with("$(") {
        *program = regatta_ctl::utf8_path(&path::absolute(&*program)?)?;
    }
    Ok((image.to_owned(), words))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_range_is_two_ports_in_order() {
        assert_eq!(port_range("7000-7000"), Ok(7000..=7000));
        for text in ["7000", "8000-7000", "0-10", "7000-70000", "a-b", "-"] {
            assert!(port_range(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_image_maps_to_words_split_as_a_shell_would() {
        let (image, words) = image_mapping("host:5000/game:1=node 'my game.js' --port=$(PORT)").unwrap();
        assert_eq!((image.as_str(), words.join("|").as_str()), ("host:5000/game:1", "node|my game.js|--port=$(PORT)"));
        assert!(image_mapping("game=./server").unwrap().1[0].starts_with('/'));
        for text in ["game", "=run", "game=", "game='run"] {
            assert!(image_mapping(text).is_err(), "{text}");
        }
    }
}
