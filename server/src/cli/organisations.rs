//! The operator's commands on organisations.

use anyhow::{Context, Result};
use chrono::Utc;
use clap::{Args, Subcommand};
use sqlx::PgPool;

use super::database::DatabaseFlags;
use super::operate::with_pool;
use super::table::{print, table};
use crate::accounts::audit::OPERATOR;
use crate::accounts::invitations::{self, NewInvitation};
use crate::accounts::organisations::{self, Organisation};
use crate::accounts::{Access, OrganisationId, Role, audit, deletion};

#[derive(Args)]
pub struct Flags {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    database: DatabaseFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Make one, and print the link that its first admin opens
    #[command(
        after_help = "Example:\n  gpuherd organisations create Physics --admin admin@example.com"
    )]
    Create {
        /// What to call it
        name: String,
        /// Whom the link is for
        #[arg(long, value_name = "EMAIL")]
        admin: String,
    },
    /// Print a link that makes an admin, for one that has lost its own
    #[command(after_help = "Example:\n  gpuherd organisations invite 2 admin@example.com")]
    Invite {
        /// As `gpuherd organisations` lists it
        id: i32,
        /// Whom the link is for
        email: String,
    },
    /// Change its limits, at once and on every replica
    #[command(
        after_help = "Example:\n  gpuherd organisations set 2 --hosts 5000 --requests-per-second none"
    )]
    Set(Changes),
    /// Delete one for good
    #[command(after_help = "Example:\n  gpuherd organisations delete 2 Physics")]
    Delete {
        /// As `gpuherd organisations` lists it
        id: i32,
        /// Its name, to show that you mean it
        name: String,
    },
}

#[derive(Args)]
struct Changes {
    /// As `gpuherd organisations` lists it
    id: i32,
    /// Requests a second on each replica, or none
    #[arg(long, value_name = "N", value_parser = limit)]
    requests_per_second: Option<Limit>,
    /// Hosts that report within a day, or none
    #[arg(long, value_name = "N", value_parser = limit)]
    hosts: Option<Limit>,
    /// Tags that it never had before, in a day, or none
    #[arg(long, value_name = "N", value_parser = limit)]
    new_tags_per_day: Option<Limit>,
    /// Requests at once on each replica, apart from pushes and allocations
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..=16))]
    concurrent_queries: Option<i32>,
    /// Whether it may take members from the identity provider's groups
    #[arg(long, value_name = "BOOL")]
    single_sign_on: Option<bool>,
}

#[derive(Clone, Copy)]
struct Limit(Option<i32>);

fn limit(text: &str) -> Result<Limit, &'static str> {
    match text.parse() {
        Ok(most @ 1..) => Ok(Limit(Some(most))),
        _ if text == "none" => Ok(Limit(None)),
        _ => Err("give a whole number from 1 up, or none"),
    }
}

pub async fn run(Flags { command, database }: Flags) -> Result<()> {
    with_pool(&database, async |pool| match command {
        None => list(&organisations::all(pool).await?),
        Some(Command::Create { name, admin }) => {
            let admin = crate::accounts::users::checked_email(&admin)?;
            let id = organisations::create(&mut *pool.acquire().await?, &name, Utc::now()).await?;
            audit::record(
                pool,
                &Access::outside(id, OPERATOR),
                "organisation.create",
                &serde_json::json!({"name": name}),
            )
            .await;
            invite(pool, id, admin).await
        }
        Some(Command::Invite { id, email }) => invite(pool, find(pool, id).await?.id, email).await,
        Some(Command::Set(changes)) => set(pool, changes).await,
        Some(Command::Delete { id, name }) => {
            deletion::delete(
                pool,
                &Access::outside(find(pool, id).await?.id, OPERATOR),
                &name,
                Utc::now(),
            )
            .await?;
            print("Everybody is shut out. A running server removes its data within minutes.")
        }
    })
    .await
}

async fn find(pool: &PgPool, id: i32) -> Result<Organisation> {
    let found = organisations::all(pool).await?.into_iter().find(|own| own.id.number() == id);
    found.with_context(|| {
        format!("there is no organisation {id}; `gpuherd organisations` lists them")
    })
}

async fn invite(pool: &PgPool, id: OrganisationId, email: String) -> Result<()> {
    let new = NewInvitation { email, role: Role::Admin, teams: Vec::new() };
    let issued =
        invitations::create(pool, &Access::outside(id, OPERATOR), new, "", Utc::now()).await?;
    let (id, email, path) = (id.number(), issued.invitation.email, issued.url);
    print(&format!(
        "{email} becomes an admin of organisation {id} at this path of the server, within a week:\n\n    {path}"
    ))
}

async fn set(pool: &PgPool, changes: Changes) -> Result<()> {
    let Organisation { id, mut limits, single_sign_on, .. } = find(pool, changes.id).await?;
    let keep = |change: Option<Limit>, now: Option<i32>| change.map_or(now, |limit| limit.0);
    limits.requests_per_second = keep(changes.requests_per_second, limits.requests_per_second);
    limits.hosts = keep(changes.hosts, limits.hosts);
    limits.new_tags_per_day = keep(changes.new_tags_per_day, limits.new_tags_per_day);
    limits.concurrent_queries = changes.concurrent_queries.unwrap_or(limits.concurrent_queries);
    limits.store(pool, id).await?;
    organisations::allow_single_sign_on(pool, id, changes.single_sign_on.unwrap_or(single_sign_on))
        .await?;
    let changed = organisations::get(pool, id).await?;
    audit::record(pool, &Access::outside(id, OPERATOR), "limits.change", &changed).await;
    list(&[changed])
}

fn list(all: &[Organisation]) -> Result<()> {
    let headings =
        [">ID", "NAME", ">REQUESTS/S", ">HOSTS", ">NEW TAGS/DAY", ">QUERIES", "SINGLE SIGN-ON"];
    let row = |own: &Organisation| {
        let limits = own.limits;
        let [rate, hosts, tags, queries] = [
            limits.requests_per_second,
            limits.hosts,
            limits.new_tags_per_day,
            Some(limits.concurrent_queries),
        ]
        .map(|most| most.map_or("none".into(), |most| most.to_string()));
        [
            own.id.number().to_string(),
            own.name.clone(),
            rate,
            hosts,
            tags,
            queries,
            own.single_sign_on.to_string(),
        ]
    };
    print(&table(headings, all.iter().map(row)))
}
