//! Calls skopeo, which talks to registries, reads archives, checks digests and uncompresses layers.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use rustix::process::geteuid;

use super::{configuration::wrong_platform, error::PullError, helper::Run, logins::Login, name::ImageName};
use crate::programs::Program;

/// A registry may answer with a whole web page.
const MAX_MESSAGE_CHARS: usize = 500;

pub(super) struct Skopeo<'a> {
    name: &'a ImageName,
    /// A private folder, which the caller removes.
    scratch: &'a Path,
    /// With none, skopeo uses the login files of the daemon's user.
    login_file: Option<PathBuf>,
}

impl<'a> Skopeo<'a> {
    pub(super) fn new(name: &'a ImageName, login: Option<&Login>, scratch: &'a Path) -> Result<Self, PullError> {
        let mut skopeo = Self { name, scratch, login_file: None };
        // Every user of the machine can read a command line, so the login goes in a file.
        if let (Some(login), ImageName::Registry { host, .. }) = (login, name) {
            let file = skopeo.login_file.insert(scratch.join("login.json"));
            fs::write(file, login.to_file(host)).map_err(PullError::cannot("write the login for skopeo"))?;
        }
        Ok(skopeo)
    }

    /// The configuration of the image that the name stands for now. No layer is downloaded.
    pub(super) async fn configuration(&self, abort: impl Future<Output = PullError>) -> Result<Vec<u8>, PullError> {
        let mut arguments = ["inspect", "--config", "--raw"].map(String::from).to_vec();
        arguments.extend(self.source("--"));
        self.run(arguments, abort).await
    }

    /// Fills `folder` with `manifest.json`, and with a file for each blob that is named after its digest.
    pub(super) async fn copy(&self, folder: &Path, abort: impl Future<Output = PullError>) -> Result<(), PullError> {
        // Signatures are checked against the machine's policy all the same. Kept, they would forbid uncompressing.
        let mut arguments = ["copy", "--quiet", "--remove-signatures", "--dest-decompress"].map(String::from).to_vec();
        arguments.extend(self.source("--src-"));
        arguments.push(format!("dir:{}", folder.display()));
        self.run(arguments, abort).await.map(drop)
    }

    /// The image and its flags, which each command spells with a prefix of its own.
    fn source(&self, prefix: &str) -> impl Iterator<Item = String> {
        let plain_http = self.name.is_on_loopback().then(|| format!("{prefix}tls-verify=false"));
        let login = self.login_file.as_ref().map(|file| format!("{prefix}authfile={}", file.display()));
        let image = match self.name {
            ImageName::Registry { .. } => format!("docker://{}", self.name),
            ImageName::Archive { .. } => self.name.to_string(),
        };
        plain_http.into_iter().chain(login).chain([image])
    }

    async fn run(
        &self,
        mut arguments: Vec<String>,
        abort: impl Future<Output = PullError>,
    ) -> Result<Vec<u8>, PullError> {
        let scratch = self.scratch.display().to_string();
        arguments.insert(0, format!("--tmpdir={scratch}"));
        // With no runtime folder, as in a service, skopeo looks for logins in one that only root may read, and fails.
        let lacks_runtime_folder = !geteuid().is_root() && env::var_os("XDG_RUNTIME_DIR").is_none();
        let variables = lacks_runtime_folder.then(|| ("XDG_RUNTIME_DIR".into(), self.scratch.into()));
        let program = Program::Skopeo.find().map_err(PullError::Other)?;

        let output = Run { program, arguments, variables: Vec::from_iter(variables) }.in_helper(abort).await?;
        if output.succeeded {
            return Ok(output.stdout);
        }
        Err(classify(self.name, without_scratch(&message_in(&output.stderr), &scratch)))
    }
}

/// The text of skopeo's last line, which reads `time="…" level=fatal msg="…"`.
fn message_in(stderr: &str) -> String {
    let line = stderr.trim().lines().last().unwrap_or_default();
    let quoted = line.split_once(" msg=").map_or(line, |(_, quoted)| quoted);
    let message = serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned());
    // A registry may redirect to an address whose query is a credential.
    let without_query = |word| str::split_once(word, '?').map_or(word, |(address, _)| address);
    message.split_whitespace().map(without_query).collect::<Vec<_>>().join(" ")
}

/// The folder and its entries have random names, with which each retry would seem to fail in a new way.
fn without_scratch(message: &str, scratch: &str) -> String {
    let in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
    let entries = format!("{scratch}/");
    let mut parts = message.split(&entries);
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |text, part| format!("{text}…{}", part.trim_start_matches(in_name)))
}

/// skopeo has one exit code for all failures, so its words must tell. Those that are not known here pass unchanged.
fn classify(name: &ImageName, message: String) -> PullError {
    // Its first words often repeat the image's name, which the user has already.
    let cause = message.split_once(&format!("{name}\": ")).map_or(message.as_str(), |(_, cause)| cause);
    let lowercase = cause.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
    let cause: String = cause.chars().take(MAX_MESSAGE_CHARS).collect();

    if says(&["no space left on device", "disk quota exceeded"]) {
        PullError::DiskFull
    } else if says(&["no image found in"]) {
        wrong_platform(&cause)
    } else if says(&["digest did not match", "gzip: invalid", "flate: corrupt", "crc check failed"]) {
        PullError::Damaged(cause)
    } else if let ImageName::Archive { .. } = name {
        if says(&["unexpected eof"]) {
            PullError::Damaged(cause)
        } else if says(&["manifest.json: file does not exist", "index.json: no such file", "invalid tar header"]) {
            PullError::Other(format!(
                "the file is not such an archive ({cause}). `docker save` writes a docker-archive, \
                 and `podman save --format oci-archive` an oci-archive. If it is compressed, uncompress it"
            ))
        } else {
            PullError::Other(cause)
        }
    } else if says(&["unauthorized:", ": denied", "resource is denied", "invalid username/password", "forbidden"]) {
        PullError::Denied(cause)
    } else if says(&["manifest unknown", "name unknown"]) {
        PullError::NotFound(cause)
    } else if says(&["unexpected eof", "connection reset"]) {
        PullError::CutOff(cause)
    } else {
        PullError::Other(cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_is_unquoted_and_loses_the_queries_of_addresses() {
        let stderr = r#"time="1" level=warning msg="retrying"
time="2" level=fatal msg="reading blob: Get \"https://cdn.example/blob?signature=hunter2\": timeout"
"#;
        assert_eq!(message_in(stderr), r#"reading blob: Get "https://cdn.example/blob timeout"#);
        assert_eq!(message_in("unknown flag: --raw\n"), "unknown flag: --raw");
    }

    #[test]
    fn the_message_loses_its_random_paths() {
        assert_eq!(without_scratch("open /tmp/1f/oci42/index.json: no", "/tmp/1f"), "open …/index.json: no");
    }

    #[test]
    fn only_a_registry_on_loopback_may_speak_plain_http() {
        let source = |text| {
            let name = ImageName::parse(text).unwrap();
            Skopeo::new(&name, None, Path::new("")).unwrap().source("--").collect::<Vec<_>>()
        };
        assert_eq!(source("localhost:5000/game:1"), ["--tls-verify=false", "docker://localhost:5000/game:1"]);
        assert_eq!(source("a.example:5000/game:1"), ["docker://a.example:5000/game:1"]);
    }
}
