//! The stressor's process. It prints a mark after each batch, until its standard input is closed.
//!
//! It is apart from `run` because an MPS daemon does not quit while a client lives, and so that a
//! call that hangs in the driver cannot stop the cleaning up.

use std::io::{self, Read};
use std::thread;

use anyhow::Result;

use crate::cli::StressFlags;
use crate::cuda::{Device, Lane, POLL};
use crate::rate::Mark;
use crate::{interrupt, stressors, terminal};

pub fn run(flags: &StressFlags) -> Result<()> {
    // The pipe closes however the parent ends, so no stressor outlives it.
    let parent = thread::spawn(|| io::stdin().read(&mut [0]));
    let context = Device::open(&flags.uuid)?.whole;
    let launch = stressors::launch(flags.resource, flags.intensity, context.shape);
    let mut lane = Lane::new(context, launch.data_bytes)?;
    lane.start(launch)?;
    let mut printed = Mark::default();
    while !parent.is_finished() && interrupt::check().is_ok() {
        let mark = lane.pump()?;
        if mark != printed {
            terminal::print(&mark.to_line())?;
            printed = mark;
        }
        thread::sleep(POLL);
    }
    lane.stop()
}
