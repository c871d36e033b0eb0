//! Reads latencies from what a command prints, and keeps the end of it for when it fails.

use std::collections::VecDeque;

use anyhow::{Result, ensure};

/// The rest of a longer line is dropped.
const LINE_BYTES: usize = 64 << 10;
const LAST_LINES: usize = 10;
/// 80 MB of them.
const MOST_LATENCIES: usize = 10_000_000;

#[derive(Default)]
pub struct Output<'a> {
    latency_after: Option<&'a str>,
    /// Of standard output and standard error, whose lines must not mix.
    unfinished: [Vec<u8>; 2],
    last_lines: VecDeque<String>,
    pub latencies: Vec<f64>,
}

impl<'a> Output<'a> {
    pub fn new(latency_after: Option<&'a str>) -> Self {
        Self { latency_after, ..Self::default() }
    }

    pub fn add(&mut self, stream: usize, bytes: &[u8]) -> Result<()> {
        for &byte in bytes {
            match byte {
                // Progress bars end their lines with the second.
                b'\n' | b'\r' => self.end_line(stream)?,
                _ if self.unfinished[stream].len() < LINE_BYTES => {
                    self.unfinished[stream].push(byte)
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        self.end_line(0).and(self.end_line(1))
    }

    /// To follow a message. Empty if it printed nothing.
    pub fn last_lines(&self) -> String {
        self.last_lines.iter().map(|line| format!("\n  | {line}")).collect()
    }

    fn end_line(&mut self, stream: usize) -> Result<()> {
        let line = String::from_utf8_lossy(&self.unfinished[stream]).into_owned();
        self.unfinished[stream].clear();
        if let Some(text) = self.latency_after {
            self.latencies.extend(line.split(text).skip(1).filter_map(leading_number));
        }
        if !line.is_empty() {
            self.last_lines.push_back(line);
        }
        if self.last_lines.len() > LAST_LINES {
            self.last_lines.pop_front();
        }
        ensure!(
            self.latencies.len() <= MOST_LATENCIES,
            "it printed over {MOST_LATENCIES} latencies"
        );
        Ok(())
    }
}

fn leading_number(text: &str) -> Option<f64> {
    let text = text.trim_start_matches([' ', '\t', ':', '=']);
    let end = text.find(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c));
    let digits = text[..end.unwrap_or(text.len())].trim_end_matches(|c: char| !c.is_ascii_digit());
    digits.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn latencies_are_found_across_reads_and_streams() {
        let mut output = Output::new(Some("took"));
        output.add(0, b"request 7 took 1").unwrap();
        output.add(1, b"\xff took: 3e-2s, then took=4.\r\n").unwrap();
        output.add(0, b"2.5ms\ntook nan\ntook -1\ntook 1e999\ntook 5").unwrap();
        output.finish().unwrap();
        assert_eq!(output.latencies, [0.03, 4.0, 12.5, 5.0]);
    }

    #[test]
    fn only_so_much_is_kept() {
        let mut output = Output::new(None);
        output.add(0, "early\n".repeat(100).as_bytes()).unwrap();
        output.add(0, &vec![b'x'; 3 * LINE_BYTES]).unwrap();
        output.finish().unwrap();
        assert_eq!(output.last_lines.len(), LAST_LINES);
        assert_eq!(output.last_lines[LAST_LINES - 1].len(), LINE_BYTES);
    }
}
