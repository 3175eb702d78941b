//! The value of `--image`: a name in a registry, or a file of this machine.

use std::path::{self, Path};

use anyhow::ensure;

use super::program::utf8_path;

/// Each is followed by `:PATH`, and perhaps by `:NAME` for one image of several.
const TRANSPORTS: [&str; 2] = ["docker-archive", "oci-archive"];

pub(super) struct Image {
    /// With an archive's full path, since the daemon works in another folder.
    pub(super) reference: String,
    /// What the game is called.
    pub(super) stem: String,
    /// The full path of its file, if it is one.
    pub(super) archive: Option<String>,
}

impl Image {
    pub(super) fn find(text: &str) -> anyhow::Result<Self> {
        let Some((transport, rest)) = text.split_once(':').filter(|(first, _)| TRANSPORTS.contains(first)) else {
            let is_path = text.starts_with(['.', '/']) || (text.ends_with(".tar") && Path::new(text).is_file());
            ensure!(
                !is_path,
                "{text:?} is a path; write oci-archive:{text}, or docker-archive:{text} after `docker save`"
            );
            let stem = text.rsplit('/').next().and_then(|last| last.split([':', '@']).next()).unwrap_or_default();
            return Ok(Self { reference: text.into(), stem: stem.into(), archive: None });
        };
        let (file, name) = rest.split_at(rest.find(':').unwrap_or(rest.len()));
        ensure!(Path::new(file).is_file(), "there is no file {file:?}");
        let path = utf8_path(&path::absolute(file)?)?;
        ensure!(!path.contains(':'), "an image's path cannot have a colon, as {path:?} has; move it");
        let stem = Path::new(file).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { reference: format!("{transport}:{path}{name}"), stem, archive: Some(path) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_archive_gets_its_full_path_and_a_name_stays_as_it_is() {
        let found = |text| Image::find(text).map(|image| (image.reference, image.stem)).map_err(|e| e.to_string());
        let full = format!("oci-archive:{}/Cargo.toml:v1", std::env::current_dir().unwrap().display());
        assert_eq!(found("oci-archive:./Cargo.toml:v1"), Ok((full, "Cargo".into())));
        assert_eq!(found("localhost:1/a/arena:2"), Ok(("localhost:1/a/arena:2".into(), "arena".into())));
        assert!(found("docker-archive:absent.tar").unwrap_err().contains("no file"));
        assert!(found("./arena.tar").unwrap_err().contains("oci-archive:./arena.tar"));
    }
}
