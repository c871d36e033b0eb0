//! A dcgm-exporter that is already there, as a source.

mod exposition;
mod scrape;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use chrono::Utc;
use gpuherd_client::Trust;
use gpuherd_protocol::{Cause, Problem};
use reqwest::Url;
use reqwest::blocking::Client;
use reqwest::header::ACCEPT;

pub use self::scrape::Scrape;
use crate::errand::Errand;
use crate::fetch;
use crate::survey::XidEvent;

pub struct Dcgm {
    /// Without its password.
    address: Url,
    errand: Errand<(), Result<Scrape>>,
    last_xids: BTreeMap<String, u16>,
}

impl Dcgm {
    pub fn new(url: &Url) -> Result<Self> {
        let (client, own) = (fetch::client(url, &Trust::System, |builder| builder)?, url.clone());
        let mut address = url.clone();
        address.set_password(None).ok();
        let errand = Errand::new(move |()| fetch_and_read(&client, &own));
        Ok(Self { address, errand, last_xids: BTreeMap::new() })
    }

    pub fn ask(&mut self) {
        self.errand.send(());
    }

    pub fn answer(&mut self, deadline: Instant) -> Result<Scrape, Problem> {
        let answer = self
            .errand
            .wait(deadline)
            .or_else(|| self.errand.late())
            .unwrap_or_else(|| Err(anyhow!("it did not answer in time")));
        let mut scrape = answer.map_err(|error| {
            Cause::DcgmFailing.problem(format!(
                "cannot read dcgm-exporter at {} ({error:#}); check that it runs, and --dcgm-url",
                self.address
            ))
        })?;
        // Only a change is news. What the gauge shows at first can be months old.
        for (uuid, &code) in &scrape.last_xids {
            if self.last_xids.insert(uuid.clone(), code).is_some_and(|last| last != code)
                && code != 0
            {
                scrape.survey.events.push(XidEvent { uuid: uuid.clone(), time: Utc::now(), code });
            }
        }
        // Some versions leave the gauge out until the first Xid.
        for gpu in &scrape.survey.gpus {
            self.last_xids.entry(gpu.device.uuid.clone()).or_insert(0);
        }
        Ok(scrape)
    }
}

fn fetch_and_read(client: &Client, url: &Url) -> Result<Scrape> {
    let reply = fetch::send(client.get(url.clone()).header(ACCEPT, "text/plain;version=0.0.4"))?;
    ensure!(reply.status.is_success(), "it answered {}", reply.status);
    let (text, mut bad_line) = (String::from_utf8_lossy(&reply.body), None);
    let rows = exposition::rows(&text)
        .filter_map(|row| row.map_err(|line| bad_line = bad_line.or(Some(line))).ok());
    let mut scrape = scrape::read(rows);
    ensure!(!scrape.survey.gpus.is_empty(), "it has no DCGM_FI row with a UUID label");
    scrape.survey.problems.extend(bad_line.map(|line| {
        Cause::DcgmFailing.problem(format!(
            "line {line} from dcgm-exporter is not in Prometheus' text format, and was left out; \
             check its file of counters"
        ))
    }));
    Ok(scrape)
}
