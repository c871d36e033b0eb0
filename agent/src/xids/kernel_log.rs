//! Follows `/dev/kmsg` from its oldest record on, without ever waiting.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::fcntl::OFlag;

use super::line::{self, Fault, Parser};

/// The kernel refuses a read with less room than its longest record.
const RECORD_BYTES: usize = 8 << 10;
/// For one sample, so that a flood cannot hold it up. The rest wait for the next.
const MOST_LINES: usize = 100_000;

pub struct Logged {
    pub sequence: u64,
    pub micros_since_boot: i64,
    pub fault: Fault,
}

pub struct KernelLog {
    file: BufReader<File>,
    parser: Parser,
}

impl KernelLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
        Ok(Self { file: BufReader::with_capacity(RECORD_BYTES, file), parser: Parser::default() })
    }

    /// The faults since the last call.
    pub fn read(&mut self) -> Vec<Logged> {
        let (mut found, mut bytes) = (Vec::new(), Vec::new());
        for _ in 0..MOST_LINES {
            bytes.clear();
            match self.file.read_until(b'\n', &mut bytes) {
                // The ring has overwritten the next record, and reading goes on from its oldest.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
                Ok(0) | Err(_) => break,
                Ok(_) => {}
            }
            let text = String::from_utf8_lossy(&bytes);
            let Some(line::Record { sequence, micros_since_boot, text }) = line::record(&text)
            else {
                continue;
            };
            found.extend(self.parser.fault(text).map(|fault| Logged {
                sequence,
                micros_since_boot,
                fault,
            }));
        }
        found
    }
}
