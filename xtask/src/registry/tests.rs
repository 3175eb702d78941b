//! Pushes to a registry that wants Bearer tokens, played by a thread on loopback.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use docker_credential::DockerCredential::{IdentityToken, UsernamePassword};

use super::*;

const GRANT: &str = "service=mock&scope=repository%3Astudio%2Fgame%3Apull%2Cpush";

#[derive(Default)]
struct Mock {
    host: String,
    /// Where uploads go, if not to the registry itself.
    storage: String,
    tokens_issued: usize,
    token_uses_left: usize,
    /// By digest or tag.
    stored: BTreeMap<String, Vec<u8>>,
}

struct Call {
    method: String,
    target: String,
    authorization: Option<String>,
    body: Vec<u8>,
}

/// A status, header lines and a body.
type Answer = (u16, String, String);

impl Mock {
    fn start() -> Arc<Mutex<Self>> {
        let mock = Arc::new(Mutex::new(Self::default()));
        let served = mock.clone();
        let host = serve(move |call| served.lock().unwrap().answer(call));
        mock.lock().unwrap().host = host;
        mock
    }

    fn answer(&mut self, call: Call) -> Answer {
        if call.target.starts_with("/token") {
            return self.issue_token(&call);
        }
        if self.token_uses_left == 0 || call.authorization != Some(format!("Bearer {}", self.tokens_issued)) {
            let challenge = format!(r#"Bearer realm="http://{}/token",service="mock",scope="a:b:c,d""#, self.host);
            return (401, format!("WWW-Authenticate: {challenge}\r\n"), String::new());
        }
        self.token_uses_left -= 1;
        assert!(call.target.starts_with("/v2/studio/game/"), "{}", call.target);
        let key = call.target.rsplit(['/', '=']).next().unwrap();
        match &*call.method {
            "HEAD" => status(if self.stored.contains_key(key) { 200 } else { 404 }),
            "POST" => (202, format!("Location: {}{}1?state=x\r\n", self.storage, call.target), String::new()),
            _ => {
                self.stored.insert(key.into(), call.body);
                status(201)
            }
        }
    }

    fn issue_token(&mut self, call: &Call) -> Answer {
        // "ada:secret"
        let by_password = call.authorization.as_deref() == Some("Basic YWRhOnNlY3JldA==");
        let exchange = format!("{GRANT}&grant_type=refresh_token&client_id=regatta&refresh_token=identity");
        let field = match &*call.method {
            "GET" if by_password && call.target == format!("/token?{GRANT}") => "token",
            "POST" if call.body == exchange.as_bytes() => "access_token",
            _ => return (401, String::new(), r#"{"errors": [{"message": "who are you?"}]}"#.into()),
        };
        self.tokens_issued += 1;
        // Fewer than a push needs, so that every test sees one expire.
        self.token_uses_left = 4;
        (200, String::new(), format!(r#"{{"{field}": "{}"}}"#, self.tokens_issued))
    }
}

fn status(code: u16) -> Answer {
    (code, String::new(), String::new())
}

/// Returns the host and port.
fn serve(answer: impl Fn(Call) -> Answer + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let (code, headers, body) = answer(read_call(&stream));
            let framing = format!("Connection: close\r\nContent-Length: {}", body.len());
            stream.write_all(format!("HTTP/1.1 {code} -\r\n{headers}{framing}\r\n\r\n{body}").as_bytes()).unwrap();
        }
    });
    host
}

fn read_call(stream: &TcpStream) -> Call {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).map(String::from);
    let mut body = vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();
    let mut words = head[0].split(' ').map(String::from);
    let (method, target) = (words.next().unwrap(), words.next().unwrap());
    Call { method, target, authorization: header("authorization: "), body }
}

fn image() -> Image {
    Image::new("game", "1.2", b"code", &[]).unwrap()
}

fn push(mock: &Mutex<Mock>, credential: Option<DockerCredential>) -> Result<String> {
    let destination = format!("{}/studio", mock.lock().unwrap().host).parse()?;
    Registry::connect_as(&destination, credential)?.push(&image())
}

fn password(password: &str) -> Option<DockerCredential> {
    Some(UsernamePassword("ada".into(), password.into()))
}

#[test]
fn a_password_buys_a_token_and_another_when_that_expires() {
    let mock = Mock::start();
    let reference = push(&mock, password("secret")).unwrap();

    let (mock, image) = (mock.lock().unwrap(), image().compressed().unwrap());
    assert_eq!(reference, format!("{}/studio/game:1.2", mock.host));
    assert_eq!(mock.tokens_issued, 2);
    assert_eq!(mock.stored["1.2"], image.manifest().content);
    assert_eq!(mock.stored[&image.config.digest], image.config.content);
    assert_eq!(mock.stored[&image.layer.digest], image.layer.content);
}

#[test]
fn an_identity_token_buys_a_token() {
    push(&Mock::start(), Some(IdentityToken("identity".into()))).unwrap();
}

#[test]
fn a_layer_that_the_registry_has_is_not_sent_again() {
    let (mock, digest) = (Mock::start(), image().compressed().unwrap().layer.digest);
    mock.lock().unwrap().stored.insert(digest.clone(), b"earlier".into());
    push(&mock, password("secret")).unwrap();
    assert_eq!(mock.lock().unwrap().stored[&digest], b"earlier");
}

#[test]
fn a_storage_service_does_not_see_the_token() {
    let mock = Mock::start();
    let storage = serve(|call| status(if call.authorization.is_none() { 201 } else { 400 }));
    mock.lock().unwrap().storage = format!("http://{storage}");
    push(&mock, password("secret")).unwrap();
    assert_eq!(mock.lock().unwrap().stored.keys().collect::<Vec<_>>(), ["1.2"]);
}

#[test]
fn a_refusal_gives_the_reason_and_says_whose_credentials_were_used() {
    let error = |credential| format!("{:#}", push(&Mock::start(), credential).unwrap_err());
    let (wrong, missing) = (error(password("guess")), error(None));
    assert!(wrong.contains("with the credentials") && wrong.ends_with("401 Unauthorized: who are you?"), "{wrong}");
    assert!(missing.contains("anonymously"), "{missing}");
}
