//! An H100's size, and who slows whom on it.

pub const SMS: u32 = 132;
pub const THREADS_PER_SM: u32 = 2_048;

#[derive(Clone)]
pub struct Kernel {
    pub name: String,
    pub blocks: u32,
    pub threads: u32,
    pub context: usize,
}

/// A kernel contends with its own kind: anywhere if it reads past L1, and else on the same SMs.
pub fn contend(own: &Kernel, other: &Kernel) -> bool {
    let same_sms = own.context == other.context;
    let threads = own.blocks * own.threads + other.blocks * other.threads;
    match own.name.as_str() {
        _ if same_sms && threads > SMS * THREADS_PER_SM => true,
        name if name != other.name => false,
        "hold_threads" => false,
        "read_past_l1" => true,
        _ => same_sms,
    }
}
