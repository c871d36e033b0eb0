//! Request bodies, bounded in size, in time and in how many bytes wait in memory at once.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use futures_util::StreamExt;
use tokio::time::timeout;

use crate::accounts::OrganisationId;
use crate::error::{Error, Result};

const LONGEST_UPLOAD: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_DISCARD: Duration = Duration::from_secs(3);
const MOST_WAITING_BYTES: usize = 128 << 20;
/// So much is there for each sender, whatever the others hold.
const SURE_BYTES: usize = 1 << 20;
/// Two of the largest batches.
const MOST_WAITING_BYTES_OF_ONE: usize = 64 << 20;
/// A body that announces no more than the first may go over that by the second, so live samples pass backlogs.
const SMALL_BYTES: u64 = 16 << 10;
const RESERVE_BYTES: usize = 8 << 20;
/// Anybody can send a sign-in form.
const MOST_WAITING_BYTES_OF_STRANGERS: usize = 8 << 20;

type Sender = Option<OrganisationId>;

static WAITING_BYTES: Mutex<BTreeMap<Sender, usize>> = Mutex::new(BTreeMap::new());

/// A body that has not been read yet.
pub struct Upload {
    stream: Option<BodyDataStream>,
    announced_bytes: u64,
}

/// Its bytes are counted for as long as it lives.
pub struct Received {
    bytes: Vec<u8>,
    sender: Sender,
}

fn waiting_bytes() -> MutexGuard<'static, BTreeMap<Sender, usize>> {
    WAITING_BYTES.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Received {
    fn add(&mut self, chunk: &[u8], announced_bytes: u64) -> Result<()> {
        let reserve = if (1..=SMALL_BYTES).contains(&announced_bytes) { RESERVE_BYTES } else { 0 };
        let most = self
            .sender
            .map_or(MOST_WAITING_BYTES_OF_STRANGERS, |_| MOST_WAITING_BYTES_OF_ONE + reserve);
        let mut waiting = waiting_bytes();
        let all: usize = waiting.values().sum();
        let own = waiting.entry(self.sender).or_default();
        let most = if all + chunk.len() > MOST_WAITING_BYTES { SURE_BYTES } else { most };
        if *own + chunk.len() > most {
            return Err(Error::Busy(
                "too many bodies are waiting to be read; try again shortly".into(),
            ));
        }
        *own += chunk.len();
        drop(waiting);
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }
}

impl AsRef<[u8]> for Received {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        let mut waiting = waiting_bytes();
        let left = waiting.remove(&self.sender).unwrap_or(0).saturating_sub(self.bytes.len());
        waiting.extend((left > 0).then_some((self.sender, left)));
    }
}

impl Upload {
    pub fn new(body: Body) -> Self {
        let announced_bytes = body.size_hint().lower();
        Self { announced_bytes, stream: (!body.is_end_stream()).then(|| body.into_data_stream()) }
    }

    pub async fn receive(mut self, sender: Sender, most_bytes: usize) -> Result<Received> {
        timeout(LONGEST_UPLOAD, self.read(sender, most_bytes)).await.map_err(|_| {
            let seconds = LONGEST_UPLOAD.as_secs();
            Error::TooSlow(format!("body: did not arrive within {seconds} s; send less at a time"))
        })?
    }

    async fn read(&mut self, sender: Sender, most_bytes: usize) -> Result<Received> {
        let too_large = || {
            let limit = match most_bytes >> 20 {
                0 => format!("{} KiB", most_bytes >> 10),
                mib => format!("{mib} MiB"),
            };
            Error::TooLarge(format!("body: is over {limit}; send less in each request"))
        };
        let stalled = |_| {
            Error::TooSlow(format!(
                "body: stopped for {} s; send it again",
                LONGEST_PAUSE.as_secs()
            ))
        };
        if self.announced_bytes > most_bytes as u64 {
            return Err(too_large());
        }
        let mut received = Received { bytes: Vec::new(), sender };
        while let Some(stream) = &mut self.stream {
            let Some(chunk) = timeout(LONGEST_PAUSE, stream.next()).await.map_err(stalled)? else {
                break;
            };
            let chunk =
                chunk.map_err(|_| Error::Malformed("body: was cut off; send it again".into()))?;
            if received.bytes.len() + chunk.len() > most_bytes {
                return Err(too_large());
            }
            received.add(&chunk, self.announced_bytes)?;
        }
        self.stream = None;
        Ok(received)
    }
}

/// Closing a connection on a client that is still sending resets it, and the client never reads why
/// it was refused. So the rest is read for a moment, and thrown away.
impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut stream) = self.stream.take() {
            let discard = async move { while let Some(Ok(_)) = stream.next().await {} };
            tokio::spawn(timeout(LONGEST_DISCARD, discard));
        }
    }
}
