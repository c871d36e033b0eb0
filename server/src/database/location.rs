//! Which Postgres is meant: the operator's, or the server's own.

use std::fs::File;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection};

use super::embedded::{EmbeddedPostgres, at_socket, short_path};

pub enum Location {
    Outside(Box<PgConnectOptions>),
    /// In this data directory.
    Own(PathBuf),
}

/// A Postgres that is ready for connections.
pub struct Reached {
    pub options: PgConnectOptions,
    started: Option<EmbeddedPostgres>,
    /// Keeps a short path to the socket open.
    _folder: Option<File>,
}

impl Location {
    /// For the server, which runs its own alone.
    pub async fn start(&self) -> Result<Reached> {
        match self {
            Self::Outside(options) => {
                Ok(Reached { options: (**options).clone(), started: None, _folder: None })
            }
            Self::Own(data_dir) => {
                let postgres = EmbeddedPostgres::start(data_dir).await?;
                Ok(Reached {
                    options: postgres.connect_options(),
                    started: Some(postgres),
                    _folder: None,
                })
            }
        }
    }

    /// For a command, which uses a running server's Postgres, or else starts it for a moment.
    pub async fn join(&self, may_create: bool) -> Result<Reached> {
        let Self::Own(data_dir) = self else { return self.start().await };
        let dir = std::path::absolute(data_dir)?.join("postgres");
        ensure!(
            may_create || dir.try_exists().unwrap_or(true),
            "there is no database in {}; pass the server's --data-dir, --config or DATABASE_URL",
            data_dir.display()
        );
        if let Ok(folder) = File::open(&dir) {
            let options = at_socket(&short_path(&folder, &dir));
            if let Ok(db) = PgConnection::connect_with(&options).await {
                db.close().await?;
                return Ok(Reached { options, started: None, _folder: Some(folder) });
            }
        }
        self.start().await
    }
}

impl Reached {
    /// Stops it, if it was started for this.
    pub async fn leave(self) {
        if let Some(postgres) = self.started {
            postgres.stop().await;
        }
    }
}
