//! `regatta token`.

use std::time::Duration;

use anyhow::{bail, ensure};
use clap::{Args, Subcommand, ValueEnum};
use http::{Method, Uri};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    Target, duration, formats, kinds,
    kubeconfig::is_loopback,
    output::{emit, note, say},
    session::{Session, decode, none_on},
    table::{Table, cell, since},
};

const TOKENS: &str = "/tokens";

#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// Make a token, and print it. It cannot be shown again
    Create(Create),
    /// Show the tokens that are valid
    List {
        /// Print them as data
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<formats::Format>,
    },
    /// Refuse a token from now on, and end its watches and logs
    Revoke { name: String },
}

#[derive(Args)]
struct Create {
    /// Whom or what it is for, in lower-case letters, digits and hyphens
    name: String,

    /// What it may do, in every namespace
    #[arg(long)]
    role: Role,

    /// How long it is valid, such as 90m, 12h or 30d
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = lifetime)]
    ttl: Duration,

    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "token")]
    output: CreateFormat,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
enum Role {
    /// Read Fleets, servers, logs and events, but no Secret
    View,
    /// Only allocate servers
    Allocate,
    /// Apply, scale and roll out. That includes running commands as the daemon's user
    Deploy,
}

#[derive(Clone, Copy, ValueEnum)]
enum CreateFormat {
    /// The bare token
    Token,
    /// A kubeconfig with the API's address, its certificate authority and the token
    Kubeconfig,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    role: String,
    created: Timestamp,
    expires: Timestamp,
}

#[derive(Deserialize)]
struct Created {
    role: String,
    expires: Timestamp,
    token: String,
    server: String,
    kubeconfig: String,
}

impl Options {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let session = self.target.connect()?;
        ensure_served(&session).await?;
        match self.action {
            Action::Create(create) => create.run(&session).await,
            Action::List { output } => list(&session, output).await,
            Action::Revoke { name } => revoke(&session, &name).await,
        }
    }
}

impl Create {
    async fn run(self, session: &Session) -> anyhow::Result<()> {
        let Self { name, role, ttl, output } = self;
        note(format_args!("Using {}.", session.title));
        let request = json!({"name": name, "role": role, "expirationSeconds": ttl.as_secs()});
        let Created { role, expires, token, server, kubeconfig } = decode(session.post(TOKENS, &request).await?.body)?;
        note(format_args!("The token {name:?} has the role {role} in every namespace, until {expires:.0}."));
        match output {
            CreateFormat::Token => say(token),
            CreateFormat::Kubeconfig => {
                if server.parse::<Uri>().is_ok_and(|url| url.host().is_some_and(is_loopback)) {
                    note(format_args!(
                        "The kubeconfig points to {server}, so another machine needs a tunnel. To do without, \
                         give `regatta up` its --address and --api-address 0.0.0.0."
                    ));
                }
                emit(kubeconfig);
            }
        }
        Ok(())
    }
}

async fn list(session: &Session, output: Option<formats::Format>) -> anyhow::Result<()> {
    let mut listing = session.read(TOKENS).await?;
    match output {
        Some(format) => emit(format.render(&listing)?),
        None => print_table(&decode::<Vec<_>>(listing["items"].take())?, Timestamp::now()),
    }
    Ok(())
}

fn print_table(tokens: &[Listed], now: Timestamp) {
    if tokens.is_empty() {
        return note("There are no tokens. `regatta token create` makes one.");
    }
    let mut rows = vec![["NAME", "ROLE", "AGE", "TTL", "EXPIRES"].map(cell).to_vec()];
    rows.extend(tokens.iter().map(|Listed { name, role, created, expires }| {
        [name, role, &since(*created, now), &since(now, *expires), &format!("{expires:.0}")].map(cell).to_vec()
    }));
    emit(Table::default().render(&rows));
}

async fn revoke(session: &Session, name: &str) -> anyhow::Result<()> {
    note(format_args!("Using {}.", session.title));
    let path = format!("{TOKENS}/{}", kinds::segment(name)?);
    if none_on(404, session.send(Method::DELETE, &path, None).await)?.is_none() {
        let tokens: Vec<Listed> = decode(session.read(TOKENS).await?["items"].take())?;
        let names = Vec::from_iter(tokens.into_iter().map(|token| token.name));
        bail!("no token is named {name:?}; {}", kinds::suggestion(name, &names));
    }
    say(format_args!("token/{name} revoked"));
    Ok(())
}

async fn ensure_served(session: &Session) -> anyhow::Result<()> {
    ensure!(
        session.is_standalone().await?,
        "{} is a Kubernetes cluster, and these tokens are for `regatta up`. Use RBAC there: bind a Role to a service \
         account, and run `kubectl create token`",
        session.title
    );
    let is_served = session.find(TOKENS).await?.is_some();
    ensure!(is_served, "{} is an older release, which has no such tokens; restart it with this one", session.title);
    Ok(())
}

/// Unlike kubectl's durations, it may be in days.
pub(crate) fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let parsed = match text.strip_suffix('d') {
        Some(days) => days.parse::<u32>().ok().map(|days| Duration::from_hours(24) * days),
        None => duration(text).ok(),
    };
    parsed.filter(|ttl| ttl.as_secs() > 0).ok_or("expected at least one second, such as 90m, 12h or 30d")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_may_be_in_days_but_not_zero() {
        assert_eq!(["1s", "1h30m", "30d"].map(|text| lifetime(text).unwrap().as_secs()), [1, 90 * 60, 30 * 24 * 3600]);
        for text in ["0", "0d", "500ms", "-1h", "-1d", "30", "d", "forever"] {
            assert!(lifetime(text).is_err(), "{text}");
        }
    }
}
