//! A progress bar on a terminal, and a line for each step elsewhere.

use std::io::{self, IsTerminal, Write};

use crate::terminal;

const BAR_COLUMNS: usize = 20;
const ERASE_LINE: &str = "\r\x1b[K";

pub struct Progress {
    done: usize,
    steps: usize,
    on_terminal: bool,
}

impl Progress {
    pub fn new(steps: usize) -> Self {
        Self { done: 0, steps, on_terminal: io::stderr().is_terminal() }
    }

    pub fn begin(&mut self, what: &str) {
        let bar = "#".repeat(BAR_COLUMNS * self.done / self.steps.max(1));
        self.done += 1;
        let line = format!("[{bar:<BAR_COLUMNS$}] {}/{} {what}", self.done, self.steps);
        match self.on_terminal {
            true => _ = write!(io::stderr(), "{ERASE_LINE}{line}"),
            false => terminal::say(&line),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.on_terminal {
            _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
