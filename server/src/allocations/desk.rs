//! One task for each organisation, which feeds its executor whatever has arrived since the last pass.

use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::time::timeout;
use tracing::{info, warn};

use super::executor::{Command, Executor, TICK};
use crate::database::within;

/// Past this, a request is turned away.
const MOST_WAITING: usize = 20_000;
/// Keeps a transaction to tens of milliseconds.
const MOST_IN_A_PASS: usize = 500;
const LONGEST_PASS: Duration = Duration::from_secs(30);

/// The task ends when the sender is dropped.
pub fn open(executor: Executor, runtime: &Handle) -> Sender<Command> {
    let (sender, receiver) = channel(MOST_WAITING);
    runtime.spawn(serve(executor, receiver));
    sender
}

async fn serve(mut executor: Executor, mut arrivals: Receiver<Command>) {
    let mut is_failing = false;
    loop {
        let tick = if executor.is_in_use() { TICK } else { 5 * TICK };
        let due = executor.state().and_then(|state| state.next_pass_in()).unwrap_or(tick);
        let mut commands = Vec::new();
        let patience = Duration::from_millis(due.clamp(5, tick).cast_unsigned());
        if timeout(patience, arrivals.recv_many(&mut commands, MOST_IN_A_PASS)).await == Ok(0) {
            return;
        }
        let failure = within(LONGEST_PASS, executor.pass(None, commands)).await.err();
        match (std::mem::replace(&mut is_failing, failure.is_some()), failure) {
            (false, Some(error)) => warn!("the scheduler is paused: {}", error.with_causes()),
            (true, None) => info!("the scheduler is running again"),
            _ => {}
        }
    }
}
