//! The operator's commands on the database as a whole, and the health check.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use sqlx::postgres::PgPoolOptions;
use sqlx::{Connection, PgConnection, PgPool};

use super::database::DatabaseFlags;
use super::serve;
use crate::accounts::users;
use crate::database::{Location, backup, schema};

#[derive(Args)]
pub struct BackupFlags {
    /// The file to write, or - for standard output. It has every secret of the database
    file: PathBuf,
    #[command(flatten)]
    database: DatabaseFlags,
}

#[derive(Args)]
pub struct RestoreFlags {
    /// A file that `gpuherd backup` wrote, or - for standard input
    file: PathBuf,
    /// Lose whatever the database has now
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    database: DatabaseFlags,
}

#[derive(Args)]
pub struct AccountFlags {
    /// The address that it signs in with
    email: String,
    #[command(flatten)]
    database: DatabaseFlags,
}

#[derive(Args)]
pub struct ResetFlags {
    /// The address that it signs in with
    email: String,
    /// A file with the new password [default: a random one, which is printed]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    database: DatabaseFlags,
}

async fn with_connection<T>(
    flags: &DatabaseFlags,
    may_create: bool,
    work: impl AsyncFnOnce(&mut PgConnection, PgPool) -> Result<T>,
) -> Result<T> {
    let postgres = flags.location(false)?.join(may_create).await?;
    let options = postgres.options.clone().application_name("gpuherd command");
    let pool = PgPoolOptions::new().connect_lazy_with(options.clone());
    let outcome = async {
        let mut db =
            PgConnection::connect_with(&options).await.context("cannot connect to PostgreSQL")?;
        let outcome = work(&mut db, pool.clone()).await;
        _ = db.close().await;
        outcome
    };
    let outcome = outcome.await;
    pool.close().await;
    postgres.leave().await;
    outcome
}

/// On a database with this release's schema.
pub async fn with_pool<T>(
    flags: &DatabaseFlags,
    work: impl AsyncFnOnce(&PgPool) -> Result<T>,
) -> Result<T> {
    with_connection(flags, false, async |db, pool| {
        schema::check_current(db).await?;
        work(&pool).await
    })
    .await
}

pub async fn migrate(flags: &DatabaseFlags) -> Result<()> {
    let (found, newest) = (
        with_connection(flags, true, async |db, _| schema::migrate(db).await).await?,
        schema::newest(),
    );
    match found {
        0 => println!("The database was empty, and now has schema {newest}."),
        _ if found == newest => println!("The database has schema {newest} already."),
        _ => println!("The database went from schema {found} to {newest}."),
    }
    Ok(())
}

pub async fn backup(BackupFlags { file, database }: BackupFlags) -> Result<()> {
    let write = async |db: &mut PgConnection, _| match file == Path::new("-") {
        true => {
            ensure!(!io::stdout().is_terminal(), "a backup is not text; name a file, or pipe it");
            backup::write(db, io::stdout()).await
        }
        false => write_file(db, &file).await,
    };
    let manifest = with_connection(&database, false, write).await?;
    eprintln!("Backed up the database as it was at {}.", manifest.taken_at.format("%F %T UTC"));
    Ok(())
}

/// It appears only once it is whole, so a failure leaves any earlier backup there.
async fn write_file(db: &mut PgConnection, path: &Path) -> Result<backup::Manifest> {
    ensure!(
        !path.exists() || path.is_file(),
        "{} is not a plain file; name one, or -",
        path.display()
    );
    let partial = path.with_added_extension(format!("partial-{:08x}", fastrand::u32(..)));
    let file = File::options().write(true).create_new(true).mode(0o600).open(&partial);
    let file = file.with_context(|| format!("cannot write {}", path.display()))?;
    let written = backup::write(db, &file).await.and_then(|manifest| {
        file.sync_all()?;
        fs::rename(&partial, path)?;
        std::path::absolute(path)?
            .parent()
            .map(|folder| File::open(folder)?.sync_all())
            .transpose()?;
        Ok(manifest)
    });
    written.inspect_err(|_| _ = fs::remove_file(&partial))
}

/// `names_folder` is whether `--data-dir` was typed.
pub async fn restore(
    RestoreFlags { file, replace, database }: RestoreFlags,
    names_folder: bool,
) -> Result<()> {
    ensure!(
        !names_folder || matches!(database.location(false)?, Location::Own(_)),
        "--data-dir is given, but a database URL is set too, and that database would be filled; keep one"
    );
    let input: Box<dyn io::Read> = match file == Path::new("-") {
        true => Box::new(io::stdin()),
        false => {
            Box::new(File::open(&file).with_context(|| format!("cannot read {}", file.display()))?)
        }
    };
    let manifest =
        with_connection(&database, true, async |db, _| backup::restore(db, input, replace).await)
            .await?;
    println!("Restored the database as it was at {}.", manifest.taken_at.format("%F %T UTC"));
    Ok(())
}

pub async fn reset_password(
    ResetFlags { email, password_file, database }: ResetFlags,
) -> Result<()> {
    let given = password_file.as_deref().map(gpuherd_client::read_text).transpose()?;
    let given = given.map(|text| text.trim_end_matches(['\r', '\n']).to_owned());
    let password =
        with_pool(&database, async |pool| Ok(users::reset_password(pool, &email, given).await?))
            .await?;
    println!("Every sign-in and personal token of {email} has ended.");
    if password_file.is_none() {
        println!("Their new password, to be changed on the Account page: {password}");
    }
    Ok(())
}

pub async fn delete_account(AccountFlags { email, database }: AccountFlags) -> Result<()> {
    let orphaned =
        with_pool(&database, async |pool| Ok(users::delete(pool, &email).await?)).await?;
    println!("{email} has no account now, and is in no organisation.");
    for id in orphaned {
        println!(
            "Organisation {id} has no admin now; run `gpuherd organisations invite {id} EMAIL`."
        );
    }
    Ok(())
}

pub async fn health(flags: &serve::Flags) -> Result<()> {
    gpuherd_client::install_crypto();
    let url = flags.local_url()? + "/readyz";
    // Nothing secret is sent, and the certificate need not name this machine's own address.
    let client = reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
    let response = client.timeout(Duration::from_secs(5)).build()?.get(&url).send().await;
    let response = response.with_context(|| {
        format!("no server answers at {url}; if one runs, pass its --listen and TLS flags")
    })?;
    ensure!(
        response.status().is_success(),
        "{url} answered {}: {}",
        response.status(),
        response.text().await?
    );
    println!("ready");
    Ok(())
}
