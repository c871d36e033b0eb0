use std::sync::Arc;

use chrono::{DateTime, Utc};

/// The source of "now", wherever time decides something.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> DateTime<Utc> + Send + Sync>);

impl Clock {
    pub fn new(now: impl Fn() -> DateTime<Utc> + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    pub fn system() -> Self {
        Self::new(Utc::now)
    }

    pub fn now(&self) -> DateTime<Utc> {
        (self.0)()
    }

    pub fn unix(&self) -> i64 {
        self.now().timestamp()
    }
}

pub fn from_unix(seconds: i64) -> DateTime<Utc> {
    DateTime::from_timestamp(seconds, 0).unwrap_or_default()
}

pub fn rfc3339(seconds: i64) -> String {
    from_unix(seconds).to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}
