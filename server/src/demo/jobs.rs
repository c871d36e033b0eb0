//! What runs on a simulated GPU at a given time. It is a function of the time alone, so history can
//! be made in any order, and a restarted demo carries on the same fleet.

use super::hardware::Load;
use crate::telemetry::{DAY, HOUR};

pub const LONGEST_QUEUE: i64 = 10 * HOUR;

/// How a group of hosts is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    /// Whole-host jobs, each starting the moment that the last one ends.
    Queueing,
    /// Training with pauses between jobs.
    Training,
    /// Weeks of training that waits on the CPU for its data.
    Starved,
    /// Kept for a team that seldom uses it, and never more than half.
    Hoarded,
    /// Started weeks ago.
    ForgottenNotebook,
    /// Held for hours, and used for minutes.
    Notebooks,
    /// Two services share each GPU, and follow the day's traffic.
    Serving,
    /// Small jobs, each in a MIG slice.
    Sliced,
    /// Whatever the scheduler has put there.
    Scheduled,
}

pub struct Job {
    /// Differs between jobs.
    pub number: u64,
    pub name: &'static str,
    pub gpus: u16,
    /// Unix seconds.
    pub started_at: i64,
    pub queued_hours: Option<u64>,
    pub load: Load,
}

impl Habit {
    fn gpus_per_job(self) -> u16 {
        match self {
            Self::Queueing | Self::Starved | Self::ForgottenNotebook => 8,
            Self::Training | Self::Hoarded => 4,
            Self::Notebooks | Self::Serving | Self::Sliced | Self::Scheduled => 1,
        }
    }

    /// On a sliced host, `gpu` numbers the slices.
    pub fn job(self, host_seed: u64, gpu: u16, time: i64) -> Option<Job> {
        let slot = mix(host_seed, (gpu / self.gpus_per_job()).into());
        let period = fastrand::Rng::with_seed(slot).i64(5 * HOUR..19 * HOUR);
        let shifted = time + (slot >> 40).cast_signed();
        let (number, age) = (mix(slot, (shifted / period).cast_unsigned()), shifted % period);
        let mut rng = fastrand::Rng::with_seed(number);
        let [chance, size, quality] = [(); 3].map(|()| rng.f64());
        let lasts = |share: f64| (age as f64) < share * period as f64;
        // Loading the data and the checkpoint keeps the GPU waiting at first.
        let after = |seconds: i64, busy: f64| if age > seconds { busy } else { 0.0 };
        let job = |number, name, busy, sm_share| {
            let memory = 0.3 + 0.62 * fastrand::Rng::with_seed(number).f64();
            let load = Load { busy, sm_share, memory, badly_cooled: false };
            // Those with their slot's number never end, and say that they began weeks ago.
            let started_at =
                if number == slot { time - time % (70 * DAY) - 14 * DAY } else { time - age };
            Job { number, name, gpus: self.gpus_per_job(), started_at, queued_hours: None, load }
        };
        match self {
            Self::Queueing => Some(Job {
                queued_hours: Some(2 + number % 9),
                ..job(number, "pretrain", after(240, 0.99), 0.8 + 0.12 * quality)
            }),
            Self::Training => lasts(0.68 + 0.32 * chance).then(|| {
                job(number, "train", after(1_500, 0.7 + 0.28 * size), 0.45 + 0.4 * quality)
            }),
            Self::Starved => Some(job(slot, "train-video", 0.22, 0.6)),
            Self::Hoarded => (gpu < 4 && chance < 0.6 && lasts(0.3 + 0.5 * size))
                .then(|| job(number, "experiment", after(2_400, 0.75), 0.3 + 0.4 * quality)),
            Self::ForgottenNotebook => Some(job(slot, "jupyter", 0.0, 0.0)),
            Self::Notebooks => (chance < 0.75).then(|| {
                let running_a_cell = mix(number, (time / 600).cast_unsigned()).is_multiple_of(4);
                job(number, "jupyter", if running_a_cell { 0.45 } else { 0.0 }, 0.35)
            }),
            Self::Sliced => lasts(0.5 + 0.5 * chance)
                .then(|| job(number, "evaluate", after(300, 0.5 + 0.4 * size), 0.7)),
            Self::Scheduled => None,
            Self::Serving => {
                let traffic = (std::f64::consts::TAU * (time % DAY) as f64 / DAY as f64).cos();
                Some(job(slot, "serve", 0.42 - 0.3 * traffic, 0.5))
            }
        }
    }
}

/// What an allocation does with its GPUs. One in twelve books them and never starts.
pub fn load_of_allocation(id: i64) -> Load {
    let mut rng = fastrand::Rng::with_seed(mix(2, id.cast_unsigned()));
    let [chance, size, quality] = [(); 3].map(|()| rng.f64());
    let (busy, sm_share, memory) = (0.75 + 0.24 * size, 0.5 + 0.4 * quality, 0.4 + 0.5 * size);
    if chance < 1.0 / 12.0 {
        Load::default()
    } else {
        Load { busy, sm_share, memory, badly_cooled: false }
    }
}

pub fn mix(a: u64, b: u64) -> u64 {
    fastrand::Rng::with_seed(a.rotate_left(17) ^ b.wrapping_mul(0x9e37_79b9_7f4a_7c15)).u64(..)
}
