//! The teams of a simulation, and the hosts that each owns.

use std::collections::HashSet;

use super::totals;
use crate::schema::Schema;
use crate::{Error, Options, Rows, source};

const MOST_NODES: u32 = 100_000;
const MOST_TEAMS: usize = 1_000;

const SCHEMA: Schema = Schema {
    holds: "teams",
    columns: &[
        ("team", "teamname name account"),
        ("nodes", "hosts nodecount hostcount"),
        ("gpus", "gpucount totalgpus"),
    ],
    needs: &[&["team"], &["nodes"], &["gpus"]],
    advice: "begin it with team,nodes,gpus",
    ..Schema::PLAIN
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Team {
    pub name: String,
    pub nodes: u32,
    pub gpus: u32,
}

/// There are at most 1,000 teams, with 1 to 100,000 nodes among them.
pub fn teams(bytes: &[u8], options: Options) -> Result<Rows<Team>, Error> {
    let table = source::read(bytes, options, &[SCHEMA])?;
    let (mut names, mut all_nodes) = (HashSet::new(), 0);
    let teams = table.map(|row| {
        let name = row.need("team")?;
        if names.len() == MOST_TEAMS {
            return Err(name.error(format!("is one too many; give at most {MOST_TEAMS} teams")));
        }
        if !names.insert(name.text) {
            return Err(name.error("is listed twice; give each team one row"));
        }
        let nodes = row.need("nodes")?.whole(0, MOST_NODES - all_nodes)?;
        let gpus = row.need("gpus")?.whole(0, u32::MAX)?;
        totals::refuse_sum(name, nodes == all_nodes)?;
        all_nodes += nodes;
        Ok(Team { name: name.text.into(), nodes, gpus })
    })?;
    match table.rows().next() {
        Some(first) if all_nodes == 0 => {
            Err(first.error("nodes", "no team has any; give at least one team a node"))
        }
        _ => Ok(teams),
    }
}
