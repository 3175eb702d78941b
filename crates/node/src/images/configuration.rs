//! What an image says of itself: its manifest and its configuration, in Docker's format or OCI's.

use ring::digest::{SHA256, digest};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    error::PullError,
    image::{Image, digits_of},
};

/// The architectures that this machine runs, in the words of images. Many game servers are still 32-bit programs.
const ARCHITECTURES: &[&str] = if cfg!(target_arch = "x86_64") {
    &["amd64", "386"]
} else if cfg!(target_arch = "aarch64") {
    &["arm64"]
} else {
    &[std::env::consts::ARCH]
};

#[derive(Deserialize)]
pub(super) struct Manifest {
    config: Descriptor,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
}

#[derive(Deserialize)]
pub(super) struct Configuration {
    #[serde(skip)]
    pub(super) id: String,
    os: String,
    architecture: String,
    config: Option<Defaults>,
    rootfs: Layers,
}

/// Builders write `null` for what is not set.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Defaults {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    user: Option<String>,
    working_dir: Option<String>,
    stop_signal: Option<String>,
}

#[derive(Deserialize)]
struct Layers {
    /// The digests of the uncompressed layers.
    diff_ids: Vec<String>,
}

impl Manifest {
    pub(super) fn parse(json: &[u8]) -> Result<Self, PullError> {
        parse("manifest", json)
    }

    pub(super) fn configuration_file(&self) -> Result<&str, PullError> {
        file_of(&self.config.digest)
    }

    /// The files of the layers, lowest first. skopeo has uncompressed them, and named each after its new digest.
    ///
    /// They must be those that the configuration lists. Otherwise one image could take the id of another.
    pub(super) fn layer_files(&self, configuration: &Configuration) -> Result<Vec<&str>, PullError> {
        let digests = self.layers.iter().map(|layer| &layer.digest);
        if !digests.clone().eq(&configuration.rootfs.diff_ids) {
            return Err(PullError::Damaged("the layers are not those that the image's configuration lists".into()));
        }
        digests.map(|digest| file_of(digest)).collect()
    }
}

impl Configuration {
    /// Refuses an image that this machine cannot run.
    pub(super) fn parse(json: &[u8]) -> Result<Self, PullError> {
        let parsed: Self = parse("configuration", json)?;
        if parsed.os != "linux" || !ARCHITECTURES.contains(&parsed.architecture.as_str()) {
            return Err(wrong_platform(&format!("it is for {}/{}", parsed.os, parsed.architecture)));
        }
        let digits: String = digest(&SHA256, json).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        Ok(Self { id: format!("sha256:{digits}"), ..parsed })
    }

    /// It lacks what only the unpacked files can tell.
    pub(super) fn into_image(self) -> Image {
        let defaults = self.config.unwrap_or_default();
        Image {
            id: self.id,
            entrypoint: defaults.entrypoint.unwrap_or_default(),
            cmd: defaults.cmd.unwrap_or_default(),
            env: defaults.env.unwrap_or_default(),
            user: defaults.user.unwrap_or_default(),
            working_dir: defaults.working_dir.unwrap_or_default(),
            stop_signal: defaults.stop_signal.unwrap_or_default(),
            ..Image::default()
        }
    }
}

pub(super) fn wrong_platform(detail: &str) -> PullError {
    PullError::WrongPlatform { needed: ARCHITECTURES[0].into(), detail: detail.into() }
}

fn parse<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T, PullError> {
    serde_json::from_slice(json).map_err(|error| PullError::NotAnImage(format!("its {what} is invalid: {error}")))
}

fn file_of(digest: &str) -> Result<&str, PullError> {
    digits_of(digest).ok_or_else(|| PullError::NotAnImage(format!("{digest:?} is not a SHA-256 digest")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn configuration(layer: &str) -> Configuration {
        let json = json!({
            "os": "linux",
            "architecture": ARCHITECTURES[0],
            "config": {"Entrypoint": null, "Cmd": ["game"], "WorkingDir": "/srv", "Labels": null},
            "rootfs": {"diff_ids": [layer]},
        });
        Configuration::parse(json.to_string().as_bytes()).unwrap()
    }

    fn manifest(layer: &str) -> Manifest {
        Manifest::parse(json!({"config": {"digest": ""}, "layers": [{"digest": layer}]}).to_string().as_bytes())
            .unwrap()
    }

    #[test]
    fn null_means_not_set() {
        let image = configuration("").into_image();
        assert_eq!((image.entrypoint, image.cmd, image.working_dir), (vec![], vec!["game".into()], "/srv".into()));
    }

    #[test]
    fn layers_must_be_those_of_the_configuration_and_name_no_other_file() {
        let [ours, theirs] = ["a", "b"].map(|digit| format!("sha256:{}", digit.repeat(64)));
        assert_eq!(manifest(&ours).layer_files(&configuration(&ours)).unwrap(), ["a".repeat(64)]);
        assert!(matches!(manifest(&theirs).layer_files(&configuration(&ours)), Err(PullError::Damaged(_))));
        let path = "sha256:../../token";
        assert!(matches!(manifest(path).layer_files(&configuration(path)), Err(PullError::NotAnImage(_))));
    }
}
