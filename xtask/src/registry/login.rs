//! Answering a registry that asks who is there.

use std::env;
use std::fs::File;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use http::Request;
use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use serde_json::Value;

use super::transport::{Response, Transport, accepted, with_query};

/// What `docker login` stored for a registry, in Docker's config or with a credential helper.
pub(super) fn stored_credential(registry: &str) -> Result<Option<DockerCredential>> {
    let folder = env::var_os("DOCKER_CONFIG").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".docker")));
    let Some(path) = folder.map(|folder| folder.join("config.json")) else { return Ok(None) };
    let failure = || format!("cannot get the credentials for {registry} through {}", path.display());
    let config = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.with_context(failure)?,
    };
    match docker_credential::get_credential_from_reader(config, registry) {
        Err(CredentialRetrievalError::NoCredentialConfigured) => Ok(None),
        // These words are part of the helpers' protocol.
        Err(CredentialRetrievalError::HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {
            Ok(None)
        }
        found => found.map(Some).with_context(failure),
    }
}

/// The `Authorization` header that answers a 401, and allows pushing to `repository`.
pub(super) fn authorization(
    transport: &Transport,
    refusal: &Response,
    repository: &str,
    credential: Option<&DockerCredential>,
) -> Result<String> {
    let mut challenges = Vec::new();
    for header in refusal.headers().get_all(WWW_AUTHENTICATE) {
        let parsed = header.to_str().ok().and_then(|header| http_auth::parse_challenges(header).ok());
        challenges.extend(parsed.with_context(|| format!("the challenge {header:?} is malformed"))?);
    }
    let offered = |scheme| challenges.iter().find(|challenge| challenge.scheme.eq_ignore_ascii_case(scheme));

    if let Some(bearer) = offered("Bearer") {
        let parameter = |name| {
            bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").context("the challenge names no token service")?;
        let token = fetch_token(transport, &realm, parameter("service"), repository, credential);
        return Ok(format!("Bearer {}", token.with_context(|| format!("cannot get a token from {realm}"))?));
    }
    match (offered("Basic"), credential) {
        (Some(_), Some(DockerCredential::UsernamePassword(user, password))) => Ok(basic(user, password)),
        (Some(_), _) => bail!("the registry wants a user name and a password"),
        (None, _) => bail!("the registry offers neither Basic nor Bearer authentication"),
    }
}

fn fetch_token(
    transport: &Transport,
    realm: &str,
    service: Option<String>,
    repository: &str,
    credential: Option<&DockerCredential>,
) -> Result<String> {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs(service.map(|service| ("service", service)));
    // The challenge's own scope covers only the request that was refused.
    form.append_pair("scope", &format!("repository:{repository}:pull,push"));

    let mut body = String::new();
    let request = match credential {
        None => Request::get(with_query(realm, &form.finish())),
        Some(DockerCredential::UsernamePassword(user, password)) => {
            Request::get(with_query(realm, &form.finish())).header(AUTHORIZATION, basic(user, password))
        }
        Some(DockerCredential::IdentityToken(token)) => {
            form.extend_pairs([("grant_type", "refresh_token"), ("client_id", "regatta"), ("refresh_token", token)]);
            body = form.finish();
            Request::post(realm).header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        }
    };
    let response = accepted(transport.send(request.body(body.as_bytes())?)?)?;
    let answer: Value = serde_json::from_slice(response.body()).context("the answer is not JSON")?;
    let token = answer["token"].as_str().or(answer["access_token"].as_str());
    Ok(token.context("the answer holds no token")?.into())
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}
