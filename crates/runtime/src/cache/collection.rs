//! The requests that list and watch one kind. They give text, so a program has one copy of them for all kinds.

use futures::{AsyncBufReadExt, FutureExt, StreamExt, future::BoxFuture, stream::BoxStream};
use http::header::{ACCEPT_ENCODING, HeaderValue};
use kube::{
    api::{ListParams, WatchParams},
    core::Request,
};

use super::decode::{self, Decoded, Page};
use crate::{
    Object, Scope,
    request_timeout::{SERVER_TIMEOUT_SECONDS, with_request_timeout},
};

/// A kind's objects of one scope, in one namespace or in all.
pub(crate) struct Collection {
    client: kube::Client,
    requests: Request,
    first_page: ListParams,
    is_metadata_only: bool,
}

pub(super) type Lines = BoxStream<'static, std::io::Result<String>>;

impl Collection {
    pub(crate) fn of<K: Object>(client: kube::Client, scope: &Scope, namespace: Option<&str>) -> Self {
        let requests = Request::new(K::url_path(&(), namespace));
        Self { client, requests, first_page: scope.first_page(), is_metadata_only: K::metadata_api() }
    }

    /// Passes each object to `take`, and returns the version of the list.
    pub(crate) async fn list<K: Object>(&self, mut take: impl FnMut(Decoded<K>)) -> kube::Result<Option<String>> {
        let mut token = None;
        loop {
            let Page { metadata, items } = decode::page(&self.page(token).await?).map_err(kube::Error::SerdeError)?;
            items.into_iter().for_each(&mut take);
            token = metadata.continue_.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(metadata.resource_version.filter(|version| !version.is_empty()));
            }
        }
    }

    fn page(&self, continue_token: Option<String>) -> BoxFuture<'_, kube::Result<String>> {
        let list = if self.is_metadata_only { Request::list_metadata } else { Request::list };
        let request = list(&self.requests, &ListParams { continue_token, ..self.first_page.clone() });
        with_request_timeout(async { self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await })
            .boxed()
    }

    /// One line for each event after `version`, until the server ends the watch.
    pub(super) fn watch(&self, version: &str) -> BoxFuture<'_, kube::Result<Lines>> {
        let ListParams { label_selector, field_selector, .. } = self.first_page.clone();
        let timeout = Some(SERVER_TIMEOUT_SECONDS);
        let params = WatchParams { label_selector, field_selector, timeout, ..Default::default() };
        let watch = if self.is_metadata_only { Request::watch_metadata } else { Request::watch };
        let request = watch(&self.requests, &params, version);
        let opening = async {
            let mut request = request.map_err(kube::Error::BuildRequest)?;
            // Kubernetes compresses each event by itself, and kube's `gzip` feature would read only the first.
            request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            Ok(self.client.request_stream(request).await?.lines().boxed())
        };
        with_request_timeout(opening).boxed()
    }
}
