//! What gpuherd does about findings by itself. Each policy is a pure function from findings and past
//! [`actions`] to steps, which [`act`] carries out through the scheduler.

mod act;
pub mod actions;
mod bad_gpus;
mod breaker;
mod idle;
pub mod recoveries;
mod settings;

pub use self::act::{act, extend, undo};
pub use self::settings::{BadGpus, IdleAllocations, Mode, Policies, change, load};
