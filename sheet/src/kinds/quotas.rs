//! Each team's guaranteed GPUs in a pool.

use std::collections::HashMap;

use super::{MOST_GPUS, totals};
use crate::schema::Schema;
use crate::{Error, Options, Rows, source};

const MOST_WEIGHT: u32 = 1_000_000;

const SCHEMA: Schema = Schema {
    holds: "quotas",
    columns: &[
        ("team", "teamname"),
        ("cluster", "clustername"),
        ("model", "gpumodel gputype"),
        ("gpus", "quota gpuquota quotagpus guaranteed guaranteedgpus gpucount"),
        ("borrow_limit", "borrow borrowinglimit maxborrow"),
        ("lend_limit", "lend lendinglimit maxlend"),
        ("weight", "fairshareweight"),
    ],
    needs: &[&["team"], &["gpus"]],
    advice: "begin it with team,gpus and any of cluster, model, borrow_limit, lend_limit and weight",
    ..Schema::PLAIN
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    pub team: String,
    pub cluster: Option<String>,
    pub model: Option<String>,
    pub gpus: u32,
    pub borrow_limit: Option<u32>,
    pub lend_limit: Option<u32>,
    pub weight: Option<u32>,
}

pub fn quotas(bytes: &[u8], options: Options) -> Result<Rows<Quota>, Error> {
    let table = source::read(bytes, options, &[SCHEMA])?;
    let (mut seen, mut all_gpus) = (HashMap::new(), 0);
    table.map(|row| {
        let team = row.need("team")?;
        let optional = |name, most| row.get(name).map(|cell| cell.whole(0, most)).transpose();
        let quota = Quota {
            team: team.text.into(),
            cluster: row.text("cluster"),
            model: row.text("model"),
            gpus: row.need("gpus")?.whole(0, MOST_GPUS)?,
            borrow_limit: optional("borrow_limit", MOST_GPUS)?,
            lend_limit: optional("lend_limit", MOST_GPUS)?,
            weight: optional("weight", MOST_WEIGHT)?,
        };
        totals::refuse_sum(team, u64::from(quota.gpus) == all_gpus)?;
        all_gpus += u64::from(quota.gpus);
        let pool = (quota.cluster.clone(), quota.model.clone());
        match seen.insert((team.text, pool), row.number) {
            None => Ok(quota),
            Some(first) => Err(team.error(format!(
                "has a quota for the same cluster and model in row {first}; keep one of the two"
            ))),
        }
    })
}
