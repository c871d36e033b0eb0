//! Things that notifications go to, all on loopback: a recording HTTP server, and real mail and
//! Alertmanager programs.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::programs::{free_port, search_path};
use crate::{Api, Running, eventually};

pub struct Receiver {
    pub url: String,
    shared: Arc<Mutex<Record>>,
}

#[derive(Default)]
struct Record {
    requests: Vec<Received>,
    /// What follows `HTTP/1.1`. With none, it never answers.
    answer: Option<String>,
    held: Vec<TcpStream>,
}

#[derive(Clone, Debug)]
pub struct Received {
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Receiver {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let url =
            format!("http://{}/hook/a-secret-path", listener.local_addr().expect("an address"));
        let receiver = Self { url, shared: Arc::default() };
        receiver.answer(Some("200 OK"));
        let shared = Arc::clone(&receiver.shared);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (request, mut record) = (read(&stream), shared.lock().expect("no panic"));
                record.requests.extend(request);
                match &record.answer {
                    Some(answer) => {
                        _ = write!(stream, "HTTP/1.1 {answer}\r\ncontent-length: 0\r\n\r\n")
                    }
                    None => record.held.push(stream),
                }
            }
        });
        receiver
    }

    pub fn answer(&self, answer: Option<&str>) {
        self.shared.lock().expect("no panic").answer = answer.map(str::to_owned);
    }

    pub fn requests(&self) -> Vec<Received> {
        self.shared.lock().expect("no panic").requests.clone()
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.requests().iter().map(|own| serde_json::from_str(&own.body).expect("JSON")).collect()
    }
}

fn read(stream: &TcpStream) -> Option<Received> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let header = |line: String| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    };
    let headers = BTreeMap::from_iter(lines.filter_map(header));
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    Some(Received { headers, body: String::from_utf8(body).ok()? })
}

/// aiosmtpd, writing to a Maildir.
pub struct MailServer {
    pub url: String,
    _process: Running,
    dir: TempDir,
}

/// The distribution's own, which sees the distribution's packages.
const PYTHON: &str = "/usr/bin/python3";

impl MailServer {
    /// It refuses this address.
    pub const UNKNOWN: &str = "left@example.com";

    pub fn start() -> Self {
        const HANDLER: &str = "import aiosmtpd.handlers
class Mailbox(aiosmtpd.handlers.Mailbox):
    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith('left@'):
            return '550 no such user'
        envelope.rcpt_tos.append(address)
        return '250 OK'";
        let (dir, address) =
            (TempDir::new().expect("a temporary folder"), format!("127.0.0.1:{}", free_port()));
        fs::write(dir.path().join("handler.py"), HANDLER).expect("a file");
        let mut command = Command::new(PYTHON);
        command.env("PYTHONPATH", dir.path());
        command.args(["-m", "aiosmtpd", "--nosetuid", "--listen", &address]);
        let process = Running::start(
            command.args(["--class", "handler.Mailbox"]).arg(dir.path().join("mail")),
        );
        let greeting = || -> std::io::Result<[u8; 3]> {
            let (mut stream, mut code) = (TcpStream::connect(&address)?, [0; 3]);
            stream.set_read_timeout(Some(Duration::from_secs(10)))?;
            stream.read_exact(&mut code)?;
            Ok(code)
        };
        eventually(|| greeting().ok(), |&code| code == Some(*b"220"));
        Self { url: format!("smtp://{address}"), _process: process, dir }
    }

    /// Oldest first, as Python's parser reads them: each header, and `body`. `X-RcptTo` is the envelope's.
    pub fn messages(&self) -> Vec<BTreeMap<String, String>> {
        const READ: &str = "import email, email.policy, json, pathlib, sys
paths = sorted(pathlib.Path(sys.argv[1]).iterdir(), key=lambda path: path.stat().st_mtime_ns)
mails = [email.message_from_bytes(path.read_bytes(), policy=email.policy.default) for path in paths]
print(json.dumps([{**dict(mail.items()), 'body': mail.get_content()} for mail in mails]))";
        let output =
            Command::new(PYTHON).args(["-c", READ]).arg(self.dir.path().join("mail/new")).output();
        serde_json::from_slice(&output.expect("Python runs").stdout).expect("JSON")
    }
}

pub struct Alertmanager {
    pub url: String,
    api: Api,
    _process: Running,
    _dir: TempDir,
}

impl Alertmanager {
    pub fn start() -> Self {
        let (dir, address) =
            (TempDir::new().expect("a temporary folder"), format!("127.0.0.1:{}", free_port()));
        let settings = dir.path().join("alertmanager.yml");
        fs::write(&settings, "route: {receiver: nobody}\nreceivers: [{name: nobody}]\n")
            .expect("a file");
        let mut command = Command::new("sh");
        command.args([
            "-c",
            r#"exec "$(command -v prometheus-alertmanager || command -v alertmanager)" "$@""#,
            "sh",
        ]);
        command
            .env("PATH", search_path())
            .args(["--cluster.listen-address=", &format!("--web.listen-address={address}")]);
        command.arg("--config.file").arg(settings).arg("--storage.path").arg(dir.path());
        let mut process = Running::start(&mut command);
        let url = format!("http://{address}");
        let api = Api::new(&url, None);
        api.await_ready("/api/v2/alerts", &mut process);
        Self { api, url, _process: process, _dir: dir }
    }

    /// Those that fire.
    pub fn alerts(&self) -> Vec<Value> {
        serde_json::from_value(self.api.get("/api/v2/alerts").json()).expect("a list")
    }
}
