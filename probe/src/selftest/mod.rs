//! `gpuherd-probe selftest`.

mod pairs;
mod verdict;

use anyhow::{Result, ensure};

use self::pairs::Rig;
use self::verdict::Results;
use crate::cli::SelftestFlags;
use crate::cuda::Device;
use crate::gpu::Gpu;
use crate::progress::Progress;
use crate::terminal;

pub fn run(flags: &SelftestFlags) -> Result<()> {
    let gpu = Gpu::find_unused(&flags.device.gpu)?;
    let device = Device::open(&gpu.uuid)?;
    let window_seconds = f64::from(flags.window_ms) / 1_000.0;
    let mut together = Rig::new([device.whole; 2], window_seconds)?;
    let apart = device.halves().and_then(|halves| Rig::new(halves, window_seconds));

    let mut progress = Progress::new(pairs::STEPS * (1 + usize::from(apart.is_ok())) + 1);
    progress.begin("beside a sleeper");
    let beside_sleeper = together.beside_sleeper()?;
    let same_sms = together.matrix("on the same SMs", &mut progress)?;
    let disjoint_sms = match apart {
        Ok(mut apart) => Ok(apart.matrix("on disjoint SMs", &mut progress)?),
        Err(error) => Err(format!("{error:#}")),
    };
    drop(progress);
    // The one process is this one.
    gpu.ensure_still_unused(1)?;

    let results = Results { beside_sleeper, same_sms, disjoint_sms };
    terminal::print(&format!(
        "{}, {} SMs\n\n{}",
        gpu.model,
        device.whole.shape.sms,
        results.text()
    ))?;
    let doubtful = results.doubtful();
    ensure!(
        doubtful.is_empty(),
        "on this GPU, do not trust the curves for: {}",
        doubtful.join(", ")
    );
    Ok(())
}
