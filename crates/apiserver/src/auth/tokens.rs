//! Bearer tokens. Each is its own claims and their signature, so none is stored.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use ring::{hmac, rand};
use serde::{Deserialize, Serialize};

use super::grant::Grant;
use crate::{StartError, data_dir::DataDir, error::credentials_error};

/// Issues bearer tokens. They stay valid across restarts on the same data folder.
#[derive(Clone, Debug)]
pub struct Tokens {
    key: hmac::Key,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Claims {
    Admin,
    Pod(Grant),
    Named(NamedClaims),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NamedClaims {
    pub(super) name: String,
    /// The token says so itself, since its record is removed once it has expired.
    pub(super) expires: Timestamp,
    /// Random, so that the token cannot be worked out from what is stored.
    pub(super) nonce: String,
}

impl Tokens {
    /// A token that allows what `grant` says, to be sent as `Authorization: Bearer TOKEN`.
    pub fn issue(&self, grant: &Grant) -> String {
        self.sign(&Claims::Pod(grant.clone()))
    }

    pub(crate) fn load(folder: Option<&DataDir>) -> Result<Self, StartError> {
        let encoded = DataDir::read_or_create(folder, "token.key", || {
            let secret = rand::generate::<[u8; 32]>(&rand::SystemRandom::new());
            Ok(BASE64.encode(secret.map_err(|_| credentials_error("no source of randomness"))?.expose()))
        })?;
        let secret = BASE64.decode(encoded.trim()).ok().filter(|secret| secret.len() == 32);
        let secret = secret.ok_or_else(|| credentials_error("token.key does not hold a 32-byte key"))?;
        Ok(Self { key: hmac::Key::new(hmac::HMAC_SHA256, &secret) })
    }

    pub(crate) fn sign(&self, claims: &Claims) -> String {
        let claims = serde_json::to_vec(claims).expect("claims are only strings and lists");
        format!("{}.{}", BASE64.encode(&claims), BASE64.encode(hmac::sign(&self.key, &claims)))
    }

    /// Tells one key from another. What it signs is not JSON, so it is no token's signature.
    pub(super) fn key_id(&self) -> String {
        BASE64.encode(hmac::sign(&self.key, b"key id"))
    }

    pub(crate) fn verify(&self, token: &str) -> Option<Claims> {
        let (claims, signature) = token.split_once('.')?;
        let claims = BASE64.decode(claims).ok()?;
        hmac::verify(&self.key, &claims, &BASE64.decode(signature).ok()?).ok()?;
        serde_json::from_slice(&claims).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Kubeconfigs and running games keep their tokens through an upgrade.
    #[test]
    fn tokens_of_the_first_release_hold() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("token.key"), "A".repeat(43)).unwrap();
        let tokens = Tokens::load(Some(&DataDir::claim(folder.path().into()).unwrap())).unwrap();
        let admin = "ImFkbWluIg.dIH0p4u_6XgtkLpi5YEcwnkTqRyizDNjwfUWiQET6NM";
        let pod = "eyJwb2QiOnsibmFtZXNwYWNlIjoiZ2FtZXMiLCJwb2QiOiJvbmUiLCJ1aWQiOiJ1aWQiLCJydWxlcyI6W3sicmVzb3VyY2Ui\
            OiJwb2RzIiwibmFtZSI6Im9uZSIsInZlcmJzIjpbImdldCJdfV19fQ.9h380U8MmsBZ_QeljGEv4mTC5Nwu9mIJUbEg10V_lD8";

        assert_eq!(tokens.verify(admin), Some(Claims::Admin));
        let grant = Grant::for_pod("games", "one", "uid").allow_named("", "pods", "one", &["get"]);
        assert_eq!(tokens.verify(pod), Some(Claims::Pod(grant)));
    }

    #[test]
    fn a_token_holds_only_with_its_own_claims_and_its_own_server() {
        let tokens = Tokens::load(None).unwrap();
        let other = Tokens::load(None).unwrap();
        let grant = Grant::for_pod("games", "one", "uid");
        let token = tokens.issue(&grant);
        assert_eq!(tokens.verify(&token), Some(Claims::Pod(grant)));
        assert_eq!(other.verify(&token), None);

        let (_, signature) = token.split_once('.').unwrap();
        assert_eq!(tokens.verify(&format!("{}.{signature}", BASE64.encode(r#""admin""#))), None);
    }
}
