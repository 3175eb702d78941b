//! Bearer tokens. Each is its own claims and their signature, so none is stored.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD as BASE64};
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
pub(crate) enum Caller {
    Admin,
    Pod(Grant),
}

impl Tokens {
    /// A token that allows what `grant` says, to be sent as `Authorization: Bearer TOKEN`.
    pub fn issue(&self, grant: &Grant) -> String {
        self.sign(&Caller::Pod(grant.clone()))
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

    pub(crate) fn sign(&self, caller: &Caller) -> String {
        let claims = serde_json::to_vec(caller).expect("claims are only strings and lists");
        format!("{}.{}", BASE64.encode(&claims), BASE64.encode(hmac::sign(&self.key, &claims)))
    }

    pub(crate) fn verify(&self, token: &str) -> Option<Caller> {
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

        assert_eq!(tokens.verify(admin), Some(Caller::Admin));
        let grant = Grant::for_pod("games", "one", "uid").allow_named("", "pods", "one", &["get"]);
        assert_eq!(tokens.verify(pod), Some(Caller::Pod(grant)));
    }

    #[test]
    fn a_token_holds_only_with_its_own_claims_and_its_own_server() {
        let tokens = Tokens::load(None).unwrap();
        let other = Tokens::load(None).unwrap();
        let grant = Grant::for_pod("games", "one", "uid");
        let token = tokens.issue(&grant);
        assert_eq!(tokens.verify(&token), Some(Caller::Pod(grant)));
        assert_eq!(other.verify(&token), None);

        let (_, signature) = token.split_once('.').unwrap();
        assert_eq!(tokens.verify(&format!("{}.{signature}", BASE64.encode(r#""admin""#))), None);
    }
}
