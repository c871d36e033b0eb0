//! One machine with four GPUs and two groups, set up from the pages alone.

use gpuherd_tests::{Agent, Program, Running, Server, Visitor, eventually};
use serde_json::json;

use super::word;
use crate::fixtures::each;

#[test]
fn two_groups_share_one_machine() {
    let mut server = Server::start(&["serve", "--tls-generate"]);
    let mut admin = Visitor::first_admin(&mut server);
    let page = admin.submit("/hosts/add", &[]).text;
    let (token, fingerprint) = (word(&page, "gph_enrol_"), word(&page, "sha256:"));
    let machine = Agent::new(&"[[gpus]]\n".repeat(4));
    let flags = ["--ca-fingerprint", fingerprint, "--tag", "cluster=main"];
    let _agent = machine.run(&server.url, token, &flags);

    let has_pool = |page: &String| page.contains("0 of 4 GPUs are in quotas");
    let form = eventually(|| admin.open("/scheduler/quotas").text, has_pool);
    server.api.put("/api/v1/scheduler/settings", &json!({"min_runtime_seconds": 0})).json();
    let mut run = |team: &str, gpus: &str| {
        admin.submit("/scheduler/quotas", &[("name", team), (word(&form, "gpus-7b"), "2")]);
        let token = [("name", team), ("team", team), ("schedule", "on")];
        let page = admin.submit("/settings/tokens", &token).text;
        let (_, issued) = page.split_once("It is not shown again").unwrap();
        let mut command = Program::Server.command();
        command.env("GPUHERD_SERVER", &server.url).env("GPUHERD_CA_FINGERPRINT", fingerprint);
        command.env("GPUHERD_TOKEN", word(issued, "gph_")).env("GPUHERD_HOST_NAME", "gpu-01");
        command.args(["run", "--team", team, "--gpus", gpus, "--", "sh", "-c"]);
        // It ends with `gpuherd run`, however that is stopped.
        let work = "echo got $CUDA_VISIBLE_DEVICES; while kill -0 $PPID; do sleep 0.1; done";
        Running::start(command.arg(work))
    };
    let gpus_of = |job: &mut Running| job.printed_after("got ").split(',').count();

    let mut borrower = run("vision", "4");
    assert_eq!(gpus_of(&mut borrower), 4);
    let mut owner = run("speech", "2");
    assert_eq!(gpus_of(&mut owner), 2);
    eventually(|| borrower.is_alive(), |alive| !alive);
    let by_team = || server.api.get("/api/v1/fleet?group=team").json()["rows"].clone();
    eventually(|| each(&by_team(), "name"), |names| names.contains(&json!("speech")));
}
