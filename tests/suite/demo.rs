//! The simulated fleet.

use gpuherd_tests::{Server, Visitor, after_some_passes, eventually};
use serde_json::json;

use crate::fixtures::{INGEST, idle_batch, number, past_hour};

#[test]
fn the_demo_opens_signed_in_says_what_it_is_and_never_mixes_with_real_data() {
    let mut demo = Server::start(&["demo"]);
    let link = format!("/demo?key={}", demo.process.printed_after("/demo?key="));
    let mut visitor = Visitor::of(&demo);
    assert_eq!(visitor.open("/demo?key=a-guess").status, 403);
    assert_eq!(visitor.open(&link).header("location"), "/");
    for path in ["/", "/fleet", "/workloads", "/hosts/add", "/settings/prices", "/settings/tokens"]
    {
        assert!(visitor.open(path).text.contains("Simulated data"), "{path}");
    }
    for story in gpuherd::demo::STORIES {
        let page = visitor.open(story.link).text;
        assert!(page.contains("id=\"inventory\"") || page.contains("Bad GPUs"), "{}", story.title);
    }

    let get = |path: &str| demo.api.get(path).json();
    let funnel = get("/api/v1/fleet/funnel");
    assert!((596.0..=600.0).contains(&number(&funnel["devices"]["total"])));
    assert!(number(&funnel["cost"]["idle"]) > 0.0);
    assert_eq!(get("/api/v1/fleet?by=cluster")["row_count"], 4);
    assert_eq!(
        get("/api/v1/fleet?group=team")["rows"][5]["name"],
        "vision",
        "the last of six teams"
    );
    let history = get("/api/v1/scheduler/events?limit=1000").to_string();
    for words in ["borrowing", "taking back its quota", "inference"] {
        assert!(history.contains(words), "{words}");
    }
    let shared = get("/api/v1/fleet/funnel?tag=cluster:north&tag=team:llm");
    assert!(number(&shared["gpu_hours"]["allocated"]) > 0.0);
    let last_sample = || get("/api/v1/hosts?limit=1")["hosts"][0]["last_sample_at"].clone();
    let before = last_sample();
    eventually(last_sample, |now| *now != before);

    let queue = eventually(
        || visitor.open("/workloads/queues").text,
        |page| page.contains("enough free GPUs") && page.contains("GPUs on average"),
    );
    assert!(queue.contains("pretrain-"));
    assert!(queue.contains("of 224 GPUs on average"), "north's pool is no connector's");

    let stories = [
        ("allocated_idle", "tag=service:jupyter&tag=host:east-h100-28"),
        ("cpu_saturated", "tag=service:train-video"),
        ("thermal_throttling", "tag=host:east-h100-07"),
        ("unallocated", "tag=team:research&tag=cluster:east"),
    ];
    for (rule, filter) in stories {
        after_some_passes(
            || get(&format!("/api/v1/findings?rule={rule}&{filter}")),
            |now| now["count"] != 0,
        );
    }

    let slices = get("/api/v1/workloads?tag=service:evaluate")["rows"].clone();
    assert!(number(&slices[0]["gpu_hours"]["total"]) > 0.0, "{slices}");
    let sliced = visitor.open("/fleet?by=host&panel=host:simulated-west-a100-20").text;
    assert!(sliced.contains("3g.40gb, 2g.20gb, 1g.10gb"));
    let cordons = after_some_passes(|| get("/api/v1/cordons"), |now| now["cordons"] != json!([]));
    assert_eq!(cordons["cordons"][0]["host"], "north-h100-05");
    demo.process.printed_after("Cordon GPU 3 on north-h100-05");

    demo.api.post(INGEST, &idle_batch("real", &[past_hour()])).assert_problem(403, &["simulated"]);

    // Even on the demo's own database, a real organisation sees none of it.
    let mut real = gpuherd_tests::Program::Server.command();
    real.args(["serve", "--listen", "127.0.0.1:0"]);
    real.env("DATABASE_URL", Server::database_url_in(demo.data_dir()));
    let token = "another-bootstrap-token-of-32-characters";
    let mut real = gpuherd_tests::Running::start(real.env("GPUHERD_BOOTSTRAP_TOKEN", token));
    let api = gpuherd_tests::Api::new(&real.printed_after("listening on "), None);
    let api = api.with_token(Some(token));
    assert_eq!(api.get("/api/v1/fleet/funnel").json()["devices"]["total"], 0);
    assert_eq!(api.get("/api/v1/hosts").json()["hosts"], json!([]));
    assert_eq!(api.get("/api/v1/pools").json()["pools"], json!([]));
    assert_eq!(api.get("/api/v1/scheduler/events").json()["events"], json!([]));
    api.delete("/api/v1/allocations/1").assert_problem(404, &["no allocation"]);
    assert_eq!(api.get("/api/v1/prices").json()["prices"], json!([]));
}
