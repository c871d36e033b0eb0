//! Request bodies, bounded in size, in time and in how many bytes wait in memory at once.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{FromRequest, Request};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::problem::Problem;
use crate::app::App;
use crate::error::{Error, Result};
use crate::json;

/// For every route but ingest.
const SMALL_BODY_BYTES: usize = 128 << 10;
const LONGEST_UPLOAD: Duration = Duration::from_secs(30);
const LONGEST_DISCARD: Duration = Duration::from_secs(3);

/// One permit for each byte, over all requests.
static WAITING_BYTES: Semaphore = Semaphore::const_new(96 << 20);

/// A body that has not been read yet.
pub struct Upload {
    stream: Option<BodyDataStream>,
    announced_bytes: u64,
}

pub struct Received {
    bytes: Vec<u8>,
    _counted: Option<SemaphorePermit<'static>>,
}

impl AsRef<[u8]> for Received {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Upload {
    pub fn new(body: Body) -> Self {
        Self { announced_bytes: body.size_hint().lower(), stream: Some(body.into_data_stream()) }
    }

    pub async fn receive(mut self, most_bytes: usize) -> Result<Received> {
        timeout(LONGEST_UPLOAD, self.read(most_bytes)).await.map_err(|_| {
            let seconds = LONGEST_UPLOAD.as_secs();
            Error::TooSlow(format!("body: did not arrive within {seconds} s; send less at a time"))
        })?
    }

    async fn read(&mut self, most_bytes: usize) -> Result<Received> {
        let too_large = || {
            let limit = match most_bytes >> 20 {
                0 => format!("{} KiB", most_bytes >> 10),
                mib => format!("{mib} MiB"),
            };
            Error::TooLarge(format!("body: is over {limit}; send less in each request"))
        };
        if self.announced_bytes > most_bytes as u64 {
            return Err(too_large());
        }
        let (mut bytes, mut counted) = (Vec::new(), None::<SemaphorePermit>);
        while let Some(stream) = &mut self.stream {
            let Some(chunk) = stream.next().await else { break };
            let chunk =
                chunk.map_err(|_| Error::Malformed("body: was cut off; send it again".into()))?;
            if bytes.len() + chunk.len() > most_bytes {
                return Err(too_large());
            }
            let permit = WAITING_BYTES.try_acquire_many(chunk.len() as u32).map_err(|_| {
                Error::Busy("too many bodies are waiting to be read; try again shortly".into())
            })?;
            match &mut counted {
                Some(all) => all.merge(permit),
                None => counted = Some(permit),
            }
            bytes.extend_from_slice(&chunk);
        }
        self.stream = None;
        Ok(Received { bytes, _counted: counted })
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

pub async fn small(request: Request) -> Result<Received> {
    Upload::new(request.into_body()).receive(SMALL_BODY_BYTES).await
}

/// A small JSON body.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for JsonBody<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self, Problem> {
        Ok(Self(json::parse(small(request).await?.as_ref())?))
    }
}
