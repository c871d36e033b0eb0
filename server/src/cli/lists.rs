//! `queue`, `cancel` and `teams`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use gpuherd_client::ConnectionFlags;
use gpuherd_protocol::scheduling::{Allocation, AllocationList, State, TeamUse};
use gpuherd_scheduler::words::duration;

use super::table::{print, print_json, say, table};

#[derive(Args)]
pub struct QueueFlags {
    /// Only this team's
    #[arg(long, value_name = "NAME")]
    team: Option<String>,
    /// Print JSON, as the API gives it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Args)]
pub struct CancelFlags {
    /// As `gpuherd queue` lists them
    #[arg(value_name = "ID", required = true)]
    ids: Vec<u64>,
    /// Print the ended allocations as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(Args)]
pub struct TeamsFlags {
    /// Print the teams and the pools as JSON, as the API gives them
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

pub async fn queue(flags: QueueFlags) -> Result<()> {
    let client = flags.connection.client()?;
    let mut allocations = client.live(flags.team.as_deref()).await?;
    allocations.sort_by_key(|own| (own.queue_position, own.submitted_at));
    if flags.json {
        return print_json(&AllocationList { allocations, next: None });
    }
    if allocations.is_empty() {
        return print("Nothing runs or waits.");
    }
    let now = client.server_time();
    let row = |own: Allocation| {
        let mut hosts =
            Vec::from_iter(own.placement.iter().take(2).map(|place| place.host.clone()));
        hosts.extend(own.placement.get(2).map(|_| format!("{} more", own.placement.len() - 2)));
        let start = own.estimated_start.map(|time| duration((time - now).num_milliseconds()));
        let (state, detail) = match (own.state, own.queue_position) {
            (State::Running, _) if own.preemptible => ("borrowing".into(), hosts.join(", ")),
            (State::Running, _) => ("running".into(), hosts.join(", ")),
            (_, Some(place)) => (format!("queued #{place}"), own.reason.message.clone()),
            (state, None) => (state.name().into(), own.reason.message.clone()),
        };
        [
            own.id.clone(),
            own.request.team.clone(),
            own.request.name.clone().unwrap_or_default(),
            own.request.class.name().into(),
            own.size(),
            state,
            duration((now - own.since).num_milliseconds()),
            start.unwrap_or_default(),
            detail,
        ]
    };
    let headings =
        [">ID", "TEAM", "NAME", "CLASS", ">GPUS", "STATE", ">FOR", ">STARTS IN", "WHERE OR WHY"];
    print(&table(headings, allocations.into_iter().map(row)))
}

pub async fn cancel(flags: CancelFlags) -> Result<ExitCode> {
    let (client, mut allocations) = (flags.connection.client()?, Vec::new());
    for &id in &flags.ids {
        match client.release(id).await {
            Ok(ended) => allocations.push(ended),
            Err(error) => say(format_args!("{id}: {error}")),
        }
    }
    let code =
        if allocations.len() == flags.ids.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    match flags.json {
        true => print_json(&AllocationList { allocations, next: None })?,
        false => allocations
            .iter()
            .try_for_each(|own| print(&format!("Allocation {} has ended.", own.id)))?,
    }
    Ok(code)
}

pub async fn teams(flags: TeamsFlags) -> Result<()> {
    let client = flags.connection.client()?;
    let (teams, pools) = (client.teams().await?.teams, client.pools().await?.pools);
    if flags.json {
        return print_json(&serde_json::json!({"teams": teams, "pools": pools}));
    }
    if teams.is_empty() {
        return print("There are no teams yet. Make one on the Scheduler page.");
    }
    let (mut rows, nothing) = (Vec::new(), TeamUse::default());
    for team in &teams {
        let uses = pools.iter().filter_map(|pool| {
            let own = pool.teams.iter().find(|own| own.team == team.name)?;
            Some((&*pool.cluster, &*pool.model, own))
        });
        let mut uses = Vec::from_iter(uses);
        uses.resize(uses.len().max(1), ("", "", &nothing));
        rows.extend(uses.into_iter().map(|(cluster, model, own)| {
            [
                team.name.clone(),
                team.weight.to_string(),
                cluster.to_owned(),
                model.to_owned(),
                own.quota_gpus.to_string(),
                own.reserved_gpus.to_string(),
                own.borrowed_gpus.to_string(),
                ((own.lent_gpus * 10.0).round() / 10.0).to_string(),
                own.waiting_gpus.to_string(),
            ]
        }));
    }
    let headings = [
        "TEAM",
        ">WEIGHT",
        "CLUSTER",
        "MODEL",
        ">QUOTA",
        ">RESERVED",
        ">BORROWED",
        ">LENT",
        ">WAITING",
    ];
    print(&table(headings, rows))
}
