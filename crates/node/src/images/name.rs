//! The `image` and `imagePullPolicy` of a container.

use std::{fmt, net::IpAddr, path::PathBuf};

use super::image::digits_of;

pub(super) const DOCKER_HUB: &str = "docker.io";
const ARCHIVE_FORMATS: [&str; 2] = ["docker-archive", "oci-archive"];
const MAX_REPOSITORY_LENGTH: usize = 255;
const MAX_TAG_LENGTH: usize = 128;

/// It displays in full, so all spellings of a name display alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ImageName {
    Registry {
        host: String,
        repository: String,
        /// `latest` if the name has neither a tag nor a digest.
        tag: Option<String>,
        digest: Option<String>,
    },
    Archive {
        format: &'static str,
        path: PathBuf,
        /// Which image, if the file holds several.
        selector: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

impl ImageName {
    /// The error does not quote the text, in which someone may have put a password.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        let archive = |format| Some((format, text.strip_prefix(format)?.strip_prefix(':')?));
        if let Some((format, location)) = ARCHIVE_FORMATS.into_iter().find_map(archive) {
            let (path, selector) = split_off(location, ':');
            if !path.starts_with('/') {
                return Err("the path of an archive must be absolute");
            }
            return Ok(Self::Archive { format, path: path.into(), selector });
        }
        if text.contains("://") {
            return Err("it must not start with a scheme such as https://");
        }
        if text.starts_with(['/', '.']) {
            return Err("a file is named as docker-archive:/PATH or oci-archive:/PATH");
        }
        if text.contains(char::is_whitespace) {
            return Err("it must have no spaces");
        }

        let (text, digest) = split_off(text, '@');
        let (host, rest) = match text.split_once('/') {
            Some((first, rest)) if first.contains(['.', ':']) || first == "localhost" => (canonical_host(first), rest),
            _ => (DOCKER_HUB.to_owned(), text),
        };
        let (repository, tag) = split_off(rest, ':');
        if digest.as_deref().is_some_and(|digest| digits_of(digest).is_none()) {
            return Err("what follows @ must be sha256: and 64 hexadecimal digits");
        }
        if !is_host(&host) {
            return Err("its registry must be HOST or HOST:PORT");
        }
        if !is_repository(repository) {
            return Err("its repository must be lowercase letters and digits, with / . _ or - between them");
        }
        if tag.as_deref().is_some_and(|tag| !is_tag(tag)) {
            return Err("its tag must be 1 to 128 letters, digits, _ . or -, and not start with . or -");
        }
        let is_official = host == DOCKER_HUB && !repository.contains('/');
        let repository = if is_official { format!("library/{repository}") } else { repository.to_owned() };
        let tag = tag.or_else(|| digest.is_none().then(|| "latest".into()));
        Ok(Self::Registry { host, repository, tag, digest })
    }

    /// The policy that applies if the container states this one. An archive needs no registry, so it has none to heed.
    pub(crate) fn policy(&self, stated: Option<&str>) -> Result<PullPolicy, String> {
        let Self::Registry { tag, .. } = self else { return Ok(PullPolicy::IfNotPresent) };
        match stated.unwrap_or_default() {
            "" if tag.as_deref() == Some("latest") => Ok(PullPolicy::Always),
            "" | "IfNotPresent" => Ok(PullPolicy::IfNotPresent),
            "Always" => Ok(PullPolicy::Always),
            "Never" => Ok(PullPolicy::Never),
            other => Err(format!("imagePullPolicy must be Always, IfNotPresent or Never, not {other:?}")),
        }
    }

    pub(super) fn is_on_loopback(&self) -> bool {
        let Self::Registry { host, .. } = self else { return false };
        let (name, _) = split_port(host);
        name == "localhost" || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // A digest overrides a tag, and skopeo refuses a name with both.
            Self::Registry { host, repository, digest: Some(digest), .. } => write!(f, "{host}/{repository}@{digest}"),
            Self::Registry { host, repository, tag, .. } => {
                write!(f, "{host}/{repository}")?;
                tag.iter().try_for_each(|tag| write!(f, ":{tag}"))
            }
            Self::Archive { format, path, selector } => {
                write!(f, "{format}:{}", path.display())?;
                selector.iter().try_for_each(|selector| write!(f, ":{selector}"))
            }
        }
    }
}

pub(super) fn canonical_host(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB.into(),
        other => other.into(),
    }
}

pub(super) fn split_port(host: &str) -> (&str, Option<&str>) {
    host.split_once(':').map_or((host, None), |(name, port)| (name, Some(port)))
}

fn split_off(text: &str, separator: char) -> (&str, Option<String>) {
    text.split_once(separator).map_or((text, None), |(head, tail)| (head, Some(tail.to_owned())))
}

fn is_host(host: &str) -> bool {
    let (name, port) = split_port(host);
    name.split('.').all(|label| is_word(label, &['-'])) && port.is_none_or(|port| port.parse::<u16>().is_ok())
}

fn is_repository(repository: &str) -> bool {
    repository.len() <= MAX_REPOSITORY_LENGTH && repository.split('/').all(|part| is_word(part, &['.', '_', '-']))
}

/// Lowercase letters and digits, with `separators` only between them.
fn is_word(word: &str, separators: &[char]) -> bool {
    let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    word.starts_with(is_plain)
        && word.ends_with(is_plain)
        && word.chars().all(|letter| is_plain(letter) || separators.contains(&letter))
}

fn is_tag(tag: &str) -> bool {
    (1..=MAX_TAG_LENGTH).contains(&tag.len())
        && !tag.starts_with(['.', '-'])
        && tag.chars().all(|letter| letter.is_ascii_alphanumeric() || "_.-".contains(letter))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(text: &str) -> ImageName {
        ImageName::parse(text).unwrap()
    }

    #[test]
    fn names_are_completed_as_docker_completes_them() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (short, full) in [
            ("game", "docker.io/library/game:latest"),
            ("game:5000", "docker.io/library/game:5000"),
            ("studio/game:V1.0", "docker.io/studio/game:V1.0"),
            ("index.docker.io/game", "docker.io/library/game:latest"),
            ("localhost/game", "localhost/game:latest"),
            ("Registry.example:5000/a/b__c", "registry.example:5000/a/b__c:latest"),
            (&format!("a.example/game:1@{digest}"), &format!("a.example/game@{digest}")),
            ("docker-archive:/srv/my game.tar:game:1", "docker-archive:/srv/my game.tar:game:1"),
        ] {
            assert_eq!(name(short).to_string(), full);
        }
    }

    #[test]
    fn a_bad_name_is_refused_with_its_cause() {
        for (text, cause) in [
            ("", "repository"),
            ("Game:1", "lowercase"),
            ("--help", "repository"),
            ("a.example/../game", "repository"),
            ("game:", "tag"),
            ("game:1 ", "spaces"),
            ("a.example:http/game", "HOST:PORT"),
            ("https://a.example/game", "scheme"),
            ("user:password@a.example/game", "sha256"),
            ("./game.tar", "docker-archive:/PATH"),
            ("oci-archive:game.tar", "absolute"),
        ] {
            let error = ImageName::parse(text).unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn the_default_policy_follows_the_tag() {
        let by_digest = format!("game@sha256:{}", "a".repeat(64));
        for (text, stated, policy) in [
            ("game", None, PullPolicy::Always),
            ("game:latest", None, PullPolicy::Always),
            ("game:1", None, PullPolicy::IfNotPresent),
            (&by_digest, None, PullPolicy::IfNotPresent),
            ("game", Some("Never"), PullPolicy::Never),
            ("oci-archive:/game.tar", Some("Never"), PullPolicy::IfNotPresent),
        ] {
            assert_eq!(name(text).policy(stated), Ok(policy), "{text}");
        }
        assert!(name("game").policy(Some("always")).is_err());
    }

    #[test]
    fn only_this_machine_is_loopback() {
        for text in ["localhost/game", "localhost:5000/game", "127.0.0.2:5000/game"] {
            assert!(name(text).is_on_loopback(), "{text}");
        }
        for text in ["localhost", "localhost.example/game", "127.0.0.1.example/game", "192.0.2.1:5000/game"] {
            assert!(!name(text).is_on_loopback(), "{text}");
        }
    }
}
