//! `GET /metrics`, for a Prometheus that should have the readings too.

mod page;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::info;

use self::page::Page;
#[cfg(test)]
pub use self::page::escaped;
use crate::collector::Collected;

/// Enough for two Prometheus servers and a person, with one of them stuck.
const THREADS: usize = 4;
const REQUEST_BYTES: u64 = 8 << 10;
const SILENCE: Duration = Duration::from_secs(5);

pub struct Exporter(Arc<Mutex<Page>>);

impl Exporter {
    pub fn listen(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address)
            .with_context(|| format!("cannot listen on {address}; change --metrics-listen"))?;
        info!("serving metrics on http://{}/metrics", listener.local_addr()?);
        let (listener, page) = (Arc::new(listener), Arc::<Mutex<Page>>::default());
        for _ in 0..THREADS {
            let (listener, page) = (Arc::clone(&listener), Arc::clone(&page));
            thread::spawn(move || {
                for stream in listener.incoming() {
                    match stream {
                        Ok(stream) => drop(answer(&stream, &page)),
                        // Out of file descriptors, say.
                        Err(_) => thread::sleep(SILENCE),
                    }
                }
            });
        }
        Ok(Self(page))
    }

    pub fn publish(&self, collected: &Collected) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).update(collected);
    }
}

fn answer(mut stream: &TcpStream, page: &Mutex<Page>) -> io::Result<()> {
    stream.set_read_timeout(Some(SILENCE))?;
    stream.set_write_timeout(Some(SILENCE))?;
    let mut lines = BufReader::new(stream.take(REQUEST_BYTES)).lines();
    let request = lines.next().transpose()?.unwrap_or_default();
    // Closing with headers unread would reset the connection under the answer.
    while lines.next().transpose()?.is_some_and(|header| !header.is_empty()) {}
    let mut words = request.split([' ', '?']);
    let (status, body) = match (words.next(), words.next()) {
        (Some("GET"), Some("/metrics")) => {
            ("200 OK", page.lock().unwrap_or_else(PoisonError::into_inner).render())
        }
        _ => ("404 Not Found", "Only GET /metrics is served here.\n".to_owned()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + &body).as_bytes())
}
