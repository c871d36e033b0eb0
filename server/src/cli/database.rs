//! The flags that say where the data is, which the server shares with the operator's commands.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::Args;
use sqlx::postgres::PgConnectOptions;

use super::secret;
use crate::database::Location;

#[derive(Args)]
#[command(next_help_heading = "Data")]
pub struct DatabaseFlags {
    /// TOML file of settings, whose keys are these flags with underscores [default:
    /// /etc/gpuherd/server.toml, if it exists]
    #[arg(long, env = "GPUHERD_CONFIG", value_name = "FILE", global = true)]
    config: Option<PathBuf>,
    /// Where its own PostgreSQL and ca.pem go [default: /var/lib/gpuherd for root, else
    /// ~/.local/share/gpuherd; the demo adds -demo]
    #[arg(long, env = "GPUHERD_DATA_DIR", value_name = "DIR", global = true)]
    data_dir: Option<PathBuf>,
    /// Use this PostgreSQL, 15 or later, instead of running one
    #[arg(long, env = "DATABASE_URL", value_name = "URL", hide_env_values = true, global = true)]
    database_url: Option<String>,
    /// A file with that URL
    #[arg(long, env = "DATABASE_URL_FILE", value_name = "FILE", global = true)]
    database_url_file: Option<PathBuf>,
    /// A streaming replica of the database, for heavy reads
    #[arg(
        long,
        env = "GPUHERD_STANDBY_URL",
        value_name = "URL",
        hide_env_values = true,
        global = true
    )]
    standby_url: Option<String>,
    /// A file with that URL
    #[arg(long, env = "GPUHERD_STANDBY_URL_FILE", value_name = "FILE", global = true)]
    standby_url_file: Option<PathBuf>,
    /// The database's and the standby's password, in place of any in their URLs
    #[arg(
        long,
        env = "GPUHERD_DATABASE_PASSWORD",
        value_name = "SECRET",
        hide_env_values = true,
        global = true
    )]
    database_password: Option<String>,
    /// A file with that password
    #[arg(long, env = "GPUHERD_DATABASE_PASSWORD_FILE", value_name = "FILE", global = true)]
    database_password_file: Option<PathBuf>,
}

impl DatabaseFlags {
    pub fn location(&self, demo: bool) -> Result<Location> {
        let url = secret::read("database_url", &self.database_url, &self.database_url_file)?;
        match (url, self.password()?) {
            (Some(url), _) => Ok(Location::Outside(self.options("DATABASE_URL", &url)?.into())),
            (None, None) => Ok(Location::Own(self.data_dir(demo)?)),
            (None, Some(_)) => {
                bail!("the database has a password and no URL; set DATABASE_URL too")
            }
        }
    }

    pub fn standby(&self) -> Result<Option<PgConnectOptions>> {
        let url = secret::read("standby_url", &self.standby_url, &self.standby_url_file)?;
        url.map(|url| self.options("GPUHERD_STANDBY_URL", &url)).transpose()
    }

    fn password(&self) -> Result<Option<String>> {
        secret::read("database_password", &self.database_password, &self.database_password_file)
    }

    fn options(&self, name: &str, url: &str) -> Result<PgConnectOptions> {
        let options = url.parse::<PgConnectOptions>().ok().filter(|_| url.starts_with("postgres"));
        let options =
            options.with_context(|| format!("{name} is not like postgres://USER@HOST/NAME"))?;
        Ok(self.password()?.iter().fold(options, |options, own| options.password(own)))
    }

    pub fn data_dir(&self, demo: bool) -> Result<PathBuf> {
        if let Some(dir) = &self.data_dir {
            return Ok(dir.clone());
        }
        let base = if nix::unistd::geteuid().is_root() {
            Some("/var/lib".into())
        } else {
            let home = || env::home_dir().map(|home| home.join(".local/share"));
            env::var_os("XDG_DATA_HOME")
                .filter(|dir| !dir.is_empty())
                .map(PathBuf::from)
                .or_else(home)
        };
        let name = if demo { "gpuherd-demo" } else { "gpuherd" };
        Ok(base.context("no home directory; pass --data-dir DIR")?.join(name))
    }
}
