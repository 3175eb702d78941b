//! Pushing images, over the OCI distribution API.

mod destination;
mod login;
#[cfg(test)]
mod tests;
mod transport;

use anyhow::{Context, Result, ensure};
use docker_credential::DockerCredential;
use http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::{Request, StatusCode};

pub(crate) use self::destination::Destination;
use self::destination::is_loopback;
use self::transport::{Response, Transport, accepted, origin, with_query};
use crate::oci::{Blob, Image};

pub(crate) struct Registry {
    destination: Destination,
    transport: Transport,
    origin: String,
    credential: Option<DockerCredential>,
}

impl Registry {
    pub(crate) fn connect(destination: &Destination) -> Result<Self> {
        Self::connect_as(destination, login::stored_credential(destination.registry.as_str())?)
    }

    fn connect_as(destination: &Destination, credential: Option<DockerCredential>) -> Result<Self> {
        let registry = &destination.registry;
        let transport = Transport::new(registry.host());
        let probe = |scheme| {
            let origin = format!("{scheme}://{registry}");
            let status = transport.send(Request::get(format!("{origin}/v2/")).body(&[][..])?)?.status();
            let is_registry = matches!(status, StatusCode::OK | StatusCode::UNAUTHORIZED);
            ensure!(is_registry, "{origin} is not a registry: /v2/ answered {status}");
            Ok(origin)
        };
        let origin = match is_loopback(registry.host()) {
            true => probe("http").or_else(|plain| probe("https").context(format!("{plain:#}")))?,
            false => probe("https")?,
        };
        Ok(Self { destination: destination.clone(), transport, origin, credential })
    }

    /// Returns the name that the image now has.
    pub(crate) fn push(&self, image: &Image) -> Result<String> {
        let reference = format!("{}/{}:{}", self.destination, image.name, image.tag);
        let name = format!("{}/{}", self.destination.prefix, image.name).trim_start_matches('/').into();
        let mut repository = Repository { registry: self, name, authorization: None };
        repository.push(&image.compressed()?).with_context(|| match self.credential {
            Some(_) => format!("cannot push {reference} with the credentials from `docker login`"),
            None => format!("cannot push {reference} anonymously (`docker login` has stored no credentials for it)"),
        })?;
        Ok(reference)
    }
}

/// One image's place in a registry. A token is good for only one of these.
struct Repository<'a> {
    registry: &'a Registry,
    name: String,
    authorization: Option<String>,
}

impl Repository<'_> {
    fn push(&mut self, image: &Image) -> Result<()> {
        self.upload(&image.layer).context("cannot upload the layer")?;
        self.upload(&image.config).context("cannot upload the configuration")?;
        let manifest = image.manifest();
        let request =
            Request::put(self.url(&format!("manifests/{}", image.tag))).header(CONTENT_TYPE, manifest.media_type);
        self.send(request.body(&*manifest.content)?).and_then(accepted).context("cannot upload the manifest")?;
        Ok(())
    }

    fn upload(&mut self, blob: &Blob) -> Result<()> {
        let known = self.send(Request::head(self.url(&format!("blobs/{}", blob.digest))).body(&[][..])?)?;
        if known.status().is_success() {
            return Ok(());
        }
        let begun = accepted(self.send(Request::post(self.url("blobs/uploads/")).body(&[][..])?)?)?;
        let location = begun.headers().get(LOCATION).context("the registry did not say where to upload")?.to_str()?;
        let base = if location.starts_with('/') { &self.registry.origin } else { "" };
        let url = with_query(&format!("{base}{location}"), &format!("digest={}", blob.digest));
        accepted(self.send(Request::put(url).header(CONTENT_TYPE, "application/octet-stream").body(&*blob.content)?)?)?;
        Ok(())
    }

    /// Logs in when asked to, which may be more than once since tokens expire.
    fn send(&mut self, request: Request<&[u8]>) -> Result<Response> {
        let Registry { transport, credential, .. } = self.registry;
        // An upload may be directed to a storage service, which must not see the credentials.
        if origin(request.uri()) != self.registry.origin {
            return transport.send(request);
        }
        let response = transport.send(self.authorized(request.clone())?)?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        self.authorization = Some(login::authorization(transport, &response, &self.name, credential.as_ref())?);
        transport.send(self.authorized(request)?)
    }

    fn authorized<B>(&self, mut request: Request<B>) -> Result<Request<B>> {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.parse()?);
        }
        Ok(request)
    }

    fn url(&self, path: &str) -> String {
        format!("{}/v2/{}/{path}", self.registry.origin, self.name)
    }
}
