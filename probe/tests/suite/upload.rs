//! Uploads, to a listener on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use gpuherd_protocol::sharing::ProbeUpload;

use crate::host::{Host, ONE_POINT};

/// Answers one request. Gives the flags that lead to it, and then the request's head and body.
fn server(
    host: &Host,
    status: u16,
    answer: &'static str,
) -> (String, JoinHandle<(String, ProbeUpload)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    host.write("token", "secret\n");
    let flags = format!("--token-file token --server http://{}", listener.local_addr().unwrap());
    let request = thread::spawn(move || {
        let (mut stream, mut head) = (BufReader::new(listener.accept().unwrap().0), String::new());
        while stream.read_line(&mut head).unwrap() > "\r\n".len() {}
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap().parse().unwrap()];
        stream.read_exact(&mut body).unwrap();
        let reply =
            format!("HTTP/1.1 {status} \r\ncontent-length: {}\r\n\r\n{answer}", answer.len());
        stream.get_mut().write_all(reply.as_bytes()).unwrap();
        (head, serde_json::from_slice(&body).unwrap())
    });
    (flags, request)
}

#[test]
fn what_is_printed_is_uploaded() {
    let host = Host::new();
    let (flags, request) = server(&host, 200, "{}");
    let ran =
        host.probe(&format!("{ONE_POINT} --json --upload vision/train {flags}"), "workload attach");
    let printed = ran.succeeded().json();
    let (head, body) = request.join().unwrap();
    assert!(head.starts_with("PUT /api/v1/sharing/profiles/probe "), "{head}");
    assert!(head.contains("authorization: Bearer secret\r\n"), "{head}");
    assert_eq!((&*body.profile, &body), ("vision/train", &printed));
}

#[test]
fn a_failed_upload_loses_nothing() {
    let host = Host::new();
    let (flags, refused) = server(&host, 404, r#"{"detail": "there is no such profile"}"#);
    let ran = host.probe(&format!("{ONE_POINT} --no-mps --upload typo {flags}"), "workload");
    let errors = ran.failed_with("there is no such profile").errors;
    host.write("saved.json", errors.lines().find(|line| line.starts_with('{')).expect(&errors));

    let (flags, accepted) = server(&host, 200, "{}");
    host.probe(&format!("upload saved.json --profile vision/train {flags}"), "").succeeded();
    let expected = ProbeUpload { profile: "vision/train".into(), ..refused.join().unwrap().1 };
    assert_eq!(accepted.join().unwrap().1, expected);
}

#[test]
fn what_an_upload_lacks_is_said_before_any_work() {
    let host = Host::with("unnamed.json", r#"{"profile":"","model":"m","mode":"mps","curves":[]}"#);
    host.probe(&format!("{ONE_POINT} --upload vision/train"), "workload").failed_with("no token");
    assert_eq!(host.read("runs"), "");
    host.probe("upload unnamed.json", "").failed_with("pass --profile");
    host.probe("upload nvml.toml", "").failed_with("is not what `gpuherd-probe run --json` prints");
}
