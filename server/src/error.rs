//! Why a request failed. The API shows it as a problem document, and pages as HTML.

use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderName, StatusCode};
use chrono::{DateTime, Utc};
use sqlx::postgres::PgQueryResult;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each text is written for the caller: it names the field and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request could not be read.
    #[error("{0}")]
    Malformed(String),
    /// The request was read, and a value in it is not allowed.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    UnsupportedEncoding(String),
    #[error("{0}")]
    TooSlow(String),
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// It would be fine if things stood otherwise.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    WrongMethod(String),
    /// The caller has had its share, and the text says of what.
    #[error("{why}")]
    Limited { why: String, retry_seconds: u64 },
    #[error("{0}")]
    Busy(String),
    #[error("the database cannot be reached; try again shortly")]
    DatabaseAway(#[source] sqlx::Error),
    #[error("the server failed; its log has the cause, under the id in X-Request-Id")]
    Internal(#[from] anyhow::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Protocol, Tls};
        // Connection, read-only standby, sign-in, rollback, resources, locks, shutdown, I/O.
        const PASSING: [&str; 8] = ["08", "25006", "28", "40", "53", "55", "57", "58"];
        let passing = match &error {
            Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed => true,
            Database(error) => {
                error.code().is_some_and(|code| PASSING.iter().any(|class| code.starts_with(class)))
            }
            _ => false,
        };
        if passing { Self::DatabaseAway(error) } else { Self::Internal(error.into()) }
    }
}

impl From<gpuherd_sheet::Error> for Error {
    fn from(error: gpuherd_sheet::Error) -> Self {
        if error.too_large {
            Self::TooLarge(error.to_string())
        } else {
            Self::Invalid(error.to_string())
        }
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Internal(error.into())
    }
}

impl Error {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::UnsupportedEncoding(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::TooSlow(_) => StatusCode::REQUEST_TIMEOUT,
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::WrongMethod(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::Limited { .. } => StatusCode::TOO_MANY_REQUESTS,
            Self::Busy(_) | Self::DatabaseAway(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Internal(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }

    /// For a refusal that will pass.
    pub fn retry_after(&self) -> Option<[(HeaderName, u64); 1]> {
        match self {
            Self::Limited { retry_seconds, .. } => Some([(RETRY_AFTER, *retry_seconds)]),
            Self::Busy(_) | Self::DatabaseAway(_) => Some([(RETRY_AFTER, 5)]),
            _ => None,
        }
    }

    /// Logs a fault of the server's own. An absent database is logged once by the background work,
    /// and not for each of a fleet's requests.
    pub fn log(&self) {
        if let Self::Internal(cause) = self {
            tracing::error!("a request failed: {cause:#}");
        }
    }

    /// The message with all its causes, for the log.
    pub fn with_causes(&self) -> String {
        match self {
            Self::Internal(cause) => format!("{cause:#}"),
            Self::DatabaseAway(cause) => format!("the database cannot be reached: {cause}"),
            other => other.to_string(),
        }
    }
}

/// Returns [`Error::Invalid`] with the formatted text unless the condition holds.
macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::Invalid(format!($($text)+)));
        }
    };
}
pub(crate) use require;

/// Checks text that will be stored. `field` is formatted only on failure.
pub fn check_text(field: std::fmt::Arguments, text: &str) -> Result<()> {
    let most = gpuherd_protocol::limits::TEXT_BYTES;
    require!(!text.is_empty(), "{field}: is empty; give it some text");
    require!(text.len() <= most, "{field}: has {} bytes; shorten it to {most}", text.len());
    require!(!text.contains('\0'), "{field}: has a NUL character; remove it");
    Ok(())
}

pub fn check_tags(field: std::fmt::Arguments, tags: &gpuherd_protocol::Tags) -> Result<()> {
    let most = gpuherd_protocol::limits::TAGS;
    require!(tags.len() <= most, "{field}: has {} tags; keep at most {most}", tags.len());
    for (key, value) in tags {
        check_text(format_args!("{field} (a key)"), key)?;
        // Kubernetes labels may have empty values.
        if !value.is_empty() {
            check_text(format_args!("{field}.{key}"), value)?;
        }
    }
    Ok(())
}

/// What applies from a date changes on whole hours, which no stored row straddles.
pub fn check_whole_hour(field: &str, time: Option<DateTime<Utc>>) -> Result<()> {
    let on_the_hour =
        |time: DateTime<Utc>| time.timestamp() >= 0 && time.timestamp_micros() % 3_600_000_000 == 0;
    require!(
        time.is_none_or(on_the_hour),
        "{field}: changes fall on whole hours of UTC; give one such as 2026-12-01T00:00:00Z"
    );
    Ok(())
}

/// The outcome of deleting one row by its id.
pub fn check_deleted(outcome: &PgQueryResult, kind: &str, id: i64) -> Result<()> {
    match outcome.rows_affected() {
        0 => Err(Error::NotFound(format!("id: there is no {kind} {id}; list them to find it"))),
        _ => Ok(()),
    }
}
