//! Ten times the rated fleet at once, with slow and oversized clients among it.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::Utc;
use futures_util::future::try_join_all;
use gpuherd_tests::{Server, eventually};
use reqwest::Client;

use crate::fleet::{self, GPUS_PER_HOST, INTERVAL_SECONDS};
use crate::{Flags, Report, usage};

const TIMES_THE_RATED_LOAD: u64 = 10;
const SLOW_CLIENTS: usize = 2_000;
const OVERSIZED_BODIES: usize = 100;

pub fn measure(flags: &Flags, report: &mut Report) -> Result<()> {
    let (hosts, rounds) =
        (TIMES_THE_RATED_LOAD * flags.gpus / GPUS_PER_HOST, flags.seconds / INTERVAL_SECONDS);
    println!(
        "Overload: {hosts} hosts push every {INTERVAL_SECONDS} s, {rounds} times, and never back off"
    );
    let server = Server::start(&["serve"]);
    let (token, url, first) =
        (server.new_agent_token(), format!("{}/api/v1/ingest", server.url), Utc::now().timestamp());
    // Made beforehand, so that the server has the cores.
    let body = |host, round| -> Result<Vec<u8>> {
        let batch =
            fleet::batch(host, [(first + round * INTERVAL_SECONDS, INTERVAL_SECONDS as u32)]);
        Ok(zstd::bulk::compress(&serde_json::to_vec(&batch)?, 1)?)
    };
    let prepare = |host| {
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .pool_idle_timeout(gpuherd_protocol::limits::REUSED_CONNECTION);
        Ok((
            host,
            client.build()?,
            (0..rounds).map(|round| body(host, round)).collect::<Result<Vec<_>>>()?,
        ))
    };
    let senders = (0..hosts).map(prepare).collect::<Result<Vec<_>>>()?;

    let head = |bytes: usize| {
        format!(
            "POST /api/v1/ingest HTTP/1.1\r\nhost: a\r\nauthorization: Bearer {token}\r\ncontent-length: {bytes}\r\n\r\n{{"
        )
    };
    let dawdle = |bytes| -> Result<TcpStream> {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://"))?;
        stream.write_all(head(bytes).as_bytes())?;
        Ok(stream)
    };
    let _others = [[1 << 20; SLOW_CLIENTS].as_slice(), &[1 << 30; OVERSIZED_BODIES]]
        .concat()
        .into_iter()
        .map(dawdle)
        .collect::<Result<Vec<_>>>()?;

    let (interval, started) = (Duration::from_secs(INTERVAL_SECONDS as u64), Instant::now());
    let send = async |(host, client, bodies): (u64, Client, Vec<Vec<u8>>)| -> Result<Vec<(u16, Duration)>> {
        let mut answers = Vec::new();
        for (round, body) in bodies.into_iter().enumerate() {
            tokio::time::sleep_until((started + interval.mul_f64(round as f64 + host as f64 / hosts as f64)).into()).await;
            let (request, sent) = (client.post(&url).bearer_auth(&token).header("content-encoding", "zstd"), Instant::now());
            let response = request.body(body).send().await?;
            answers.push((response.status().as_u16(), sent.elapsed()));
            response.bytes().await?;
        }
        Ok(answers)
    };
    let answers = tokio::runtime::Runtime::new()?
        .block_on(try_join_all(senders.into_iter().map(send)))?
        .concat();
    let mut by_status = BTreeMap::<_, Vec<_>>::new();
    answers.into_iter().for_each(|(status, time)| by_status.entry(status).or_default().push(time));
    let accepted = by_status.get(&200).map_or(0, Vec::len);
    for (status, times) in by_status {
        ensure!([200, 503].contains(&status), "{} pushes were answered {status}", times.len());
        report.latency(&format!("Answered {status}"), times, Some(5_000.0));
    }

    let ended = Instant::now();
    eventually(
        || server.api.get("/api/v1/status"),
        |reply| reply.status == 200 && reply.json()["rollup_lag_seconds"] == 0.0,
    );
    report.line(
        "Until all that was accepted shows",
        ended.elapsed().as_secs_f64(),
        "s",
        Some(60.0),
    );
    report.line("The server's peak memory", usage::peak_megabytes(&server)?, "MB", Some(1_000.0));
    ensure!(server.stored_samples() == accepted, "the log differs from the answers");
    Ok(())
}
