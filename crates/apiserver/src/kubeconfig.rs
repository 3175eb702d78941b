//! The file that tells a client where the server is, and holds its token.

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};

#[derive(Clone)]
pub(crate) struct Cluster {
    pub(crate) url: String,
    pub(crate) ca_pem: String,
}

impl Cluster {
    pub(crate) fn kubeconfig(&self, user: &str, token: &str) -> String {
        let url = &self.url;
        let ca = BASE64.encode(&self.ca_pem);
        format!(
            "\
apiVersion: v1
kind: Config
current-context: regatta
contexts:
- name: regatta
  context:
    cluster: regatta
    user: regatta-{user}
    namespace: default
clusters:
- name: regatta
  cluster:
    server: {url}
    certificate-authority-data: {ca}
users:
- name: regatta-{user}
  user:
    token: {token}
"
        )
    }
}
