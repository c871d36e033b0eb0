//! HTTPS, with each way of trusting the server.

use gpuherd_tests::{Agent, Program, Server, eventually};

const ONE_GPU: &str = "gpus = [{}]";
const DELIVERING: &str = "the server is taking samples";

#[test]
fn a_generated_authority_is_trusted_by_file_and_no_other_will_do() {
    let server = Server::start(&["serve", "--tls-generate"]);
    let (agent, token) = (Agent::new(ONE_GPU), server.new_agent_token());
    let run = |flags: &[&str]| agent.run(&server.url, &token, flags);

    run(&["--ca-fingerprint", &"ab".repeat(32)]).printed_after("does not match --ca-fingerprint");
    let other = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let other = agent.write("other.pem", &other.cert.pem());
    run(&["--ca-file", other.to_str().unwrap()]).printed_after("UnknownIssuer");
    assert_eq!(server.api.get("/api/v1/hosts").json()["hosts"], serde_json::json!([]));

    let mut running = run(&["--ca-file", server.authority_file().to_str().unwrap()]);
    running.printed_after(DELIVERING);
    eventually(|| agent.spooled().len(), |&waiting| waiting == 0);
}

#[test]
fn the_operators_certificate_is_served() {
    let agent = Agent::new(ONE_GPU);
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let certificate = agent.write("cert.pem", &own.cert.pem());
    let key = agent.write("key.pem", &own.signing_key.serialize_pem());
    let [certificate, key] = [&certificate, &key].map(|path| path.to_str().unwrap());
    let server = Server::start(&["serve", "--tls-cert", certificate, "--tls-key", key]);
    let mut running =
        agent.run(&server.url, gpuherd_tests::ADMIN_TOKEN, &["--ca-file", certificate]);
    running.printed_after(DELIVERING);
}

#[test]
fn plain_http_is_for_loopback_only() {
    let output =
        Program::Server.command().args(["serve", "--listen", "0.0.0.0:0"]).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("--behind-proxy"));
}
