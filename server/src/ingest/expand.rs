//! Decompression, with a limit on the result.

use std::borrow::Cow;
use std::cell::RefCell;
use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use gpuherd_protocol::limits::BODY_BYTES;

use crate::error::{Error, Result};

thread_local! {
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Identity,
    Gzip,
    Zstd,
}

impl Encoding {
    pub fn from_header(value: Option<&[u8]>) -> Result<Self> {
        match value.unwrap_or_default().trim_ascii().to_ascii_lowercase().as_slice() {
            b"" | b"identity" => Ok(Self::Identity),
            b"gzip" | b"x-gzip" => Ok(Self::Gzip),
            b"zstd" => Ok(Self::Zstd),
            _ => Err(Error::UnsupportedEncoding(
                "Content-Encoding: is not supported; use gzip or zstd, or leave it out".into(),
            )),
        }
    }

    /// `None` if it is larger, or at fault.
    pub fn expand_small(self, body: &[u8], most_bytes: usize) -> Option<Cow<'_, [u8]>> {
        let text = match self {
            _ if body.len() > most_bytes => return None,
            Self::Identity => self.expand(body).ok()?,
            Self::Gzip => read_limited(MultiGzDecoder::new(body), most_bytes).ok()?.into(),
            // In one go, it needs no window.
            Self::Zstd => {
                ZSTD.with_borrow_mut(|zstd| zstd.decompress(body, most_bytes)).ok()?.into()
            }
        };
        (1..=most_bytes).contains(&text.len()).then_some(text)
    }

    pub fn expand(self, body: &[u8]) -> Result<Cow<'_, [u8]>> {
        let (name, expanded) = match self {
            Self::Identity if body.starts_with(b"\x1f\x8b") || body.starts_with(b"\x28\xb5") => {
                return Err(Error::Malformed(
                    "Content-Encoding: is missing on a compressed body; set gzip or zstd".into(),
                ));
            }
            Self::Identity => return Ok(body.into()),
            Self::Gzip => ("gzip", read_limited(MultiGzDecoder::new(body), BODY_BYTES)),
            Self::Zstd => (
                "zstd",
                zstd::Decoder::with_buffer(body).and_then(|own| read_limited(own, BODY_BYTES)),
            ),
        };
        match expanded {
            Ok(json) if json.len() <= BODY_BYTES => Ok(json.into()),
            Ok(_) => Err(Error::TooLarge(format!(
                "body: expands past {} MiB; send fewer samples in each batch",
                BODY_BYTES >> 20
            ))),
            Err(error) => Err(Error::Malformed(format!(
                "body: is not whole {name} data ({error}); make it match Content-Encoding"
            ))),
        }
    }
}

fn read_limited(decoder: impl Read, most_bytes: usize) -> io::Result<Vec<u8>> {
    let mut json = Vec::new();
    decoder.take(most_bytes as u64 + 1).read_to_end(&mut json)?;
    Ok(json)
}
