//! The allocation routes over HTTPS, on 10,000 free GPUs, with every commit flushed to disk.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::Utc;
use futures_util::future::try_join_all;
use gpuherd_protocol::scheduling::{Allocation, PoolList, State};
use gpuherd_tests::{ADMIN_TOKEN, Server};
use reqwest::{Certificate, Client, RequestBuilder};
use serde_json::json;

use crate::{Report, fleet};

const HOSTS: u64 = 1_250;
const TEAMS: usize = 50;
const CLIENTS: usize = 64;
/// By each client, before it releases its oldest. Together they keep most of the fleet in use.
const HELD: usize = 80;
const LENGTH: Duration = Duration::from_secs(20);
/// Stands for the wait of a request that its first plan does not start.
const NEVER: Duration = Duration::from_secs(3_600);
const LEAST_RATE: f64 = 1_000.0;
const MOST_MILLISECONDS: f64 = 100.0;

pub fn measure(report: &mut Report) -> Result<()> {
    println!("Allocations: {CLIENTS} clients ask and release on {} GPUs for {LENGTH:?}", HOSTS * 8);
    let server = Server::start(&["serve", "--tls-generate"]);
    for host in 0..HOSTS {
        let mut batch = fleet::batch(host, [(Utc::now().timestamp(), 300)]);
        batch.samples[0].devices.iter_mut().for_each(|device| device.holders.clear());
        server.api.post("/api/v1/ingest", &json!(batch)).json();
    }
    let pools: PoolList = serde_json::from_value(server.api.get("/api/v1/pools").json())?;
    for team in 0..TEAMS {
        let own = pools.pools.iter().skip(team % 5).step_by(5);
        let quotas = own.map(|pool| json!({"cluster": pool.cluster, "model": pool.model, "gpus": pool.gpus / 80 * 8}));
        server
            .api
            .put(&format!("/api/v1/teams/team-{team}"), &json!({"quotas": Vec::from_iter(quotas)}))
            .json();
    }
    let authority = Certificate::from_pem(&std::fs::read(server.authority_file())?)?;
    let client = Client::builder().no_proxy().tls_certs_only([authority]).build()?;
    let (url, runtime) =
        (format!("{}/api/v1/allocations", server.url), tokio::runtime::Runtime::new()?);

    let (alone, _) = runtime.block_on(ask_and_release(&client, &url, 0, Duration::from_secs(2)))?;
    let started = Instant::now();
    let clients = (0..CLIENTS).map(|number| ask_and_release(&client, &url, number, LENGTH));
    let (times, held): (Vec<_>, Vec<_>) =
        runtime.block_on(try_join_all(clients))?.into_iter().unzip();
    let times = times.concat();
    let queued = times.iter().filter(|&&time| time == NEVER).count();
    report.rate(
        "Committed, each with a release beside it",
        (times.len() - queued) as f64 / started.elapsed().as_secs_f64(),
        LEAST_RATE,
    );
    report.line("Queued for a reclaim, and withdrawn", queued as f64, "", None);
    report.latency("Until running, alone", alone, Some(MOST_MILLISECONDS));
    report.latency("Until running, at that rate", times, Some(MOST_MILLISECONDS));

    let mut seen = HashSet::new();
    let mut devices = held.iter().flatten().flat_map(|own| &own.placement[0].devices);
    ensure!(devices.all(|uuid| seen.insert(uuid)), "a GPU was given out twice");
    Ok(())
}

/// How long each took to be running, and those that it still holds.
async fn ask_and_release(
    client: &Client,
    url: &str,
    number: usize,
    length: Duration,
) -> Result<(Vec<Duration>, VecDeque<Allocation>)> {
    let send = async |request: RequestBuilder| -> Result<Allocation> {
        Ok(request.bearer_auth(ADMIN_TOKEN).send().await?.error_for_status()?.json().await?)
    };
    let (mut times, mut held, end) = (Vec::new(), VecDeque::new(), Instant::now() + length);
    while Instant::now() < end {
        let request = json!({"team": format!("team-{}", number % TEAMS), "class": "auto", "gpus_per_host": 1 + times.len() % 2});
        let key = format!("{number}-{}-{}", length.as_secs(), times.len());
        let started = Instant::now();
        let made = send(client.post(url).header("idempotency-key", key).json(&request)).await?;
        if made.state != State::Running {
            ensure!(made.reason.code == "reclaiming", "free GPUs were not given: {made:?}");
            send(client.delete(format!("{url}/{}", made.id))).await?;
            times.push(NEVER);
            continue;
        }
        times.push(started.elapsed());
        held.push_back(made);
        if let Some(oldest) = (held.len() > HELD).then(|| held.pop_front()).flatten() {
            send(client.delete(format!("{url}/{}", oldest.id))).await?;
        }
    }
    Ok((times, held))
}
