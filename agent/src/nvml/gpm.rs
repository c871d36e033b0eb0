//! GPU performance monitoring, on Hopper and later. Metrics come from a pair of samples, so keeping
//! the last one gives means over the whole interval.

use gpuherd_protocol::Metric;
use nvml_wrapper::enums::gpm::GpmMetricId as Id;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};

use crate::survey::Measured;

/// NVML gives throughput in MiB/s, whatever the wrapper's comments say.
const MIB: f64 = 1024.0 * 1024.0;

const METRICS: [(Id, Metric, f64); 12] = [
    (Id::GraphicsUtil, Metric::GraphicsActivity, 1.0),
    (Id::SmUtil, Metric::SmActivity, 1.0),
    (Id::SmOccupancy, Metric::SmOccupancy, 1.0),
    (Id::AnyTensorUtil, Metric::TensorActivity, 1.0),
    (Id::Fp64Util, Metric::Fp64Activity, 1.0),
    (Id::Fp32Util, Metric::Fp32Activity, 1.0),
    (Id::Fp16Util, Metric::Fp16Activity, 1.0),
    (Id::DramBwUtil, Metric::DramActivity, 1.0),
    (Id::PcieRxPerSec, Metric::PcieRx, MIB),
    (Id::PcieTxPerSec, Metric::PcieTx, MIB),
    (Id::NvlinkTotalRxPerSec, Metric::NvlinkRx, MIB),
    (Id::NvlinkTotalTxPerSec, Metric::NvlinkTx, MIB),
];

/// Of a GPU or of a MIG slice.
#[derive(Default)]
pub struct Gpm {
    last: Option<GpmSample<'static>>,
}

impl Gpm {
    pub fn read(&mut self, sample: Option<Result<GpmSample<'static>, NvmlError>>) -> Measured {
        let mut measured = Measured::default();
        let before = std::mem::replace(&mut self.last, sample.and_then(Result::ok));
        let (Some(before), Some(after)) = (&before, &self.last) else { return measured };
        let results = gpm_metrics_get(after.nvml(), before, after, &METRICS.map(|(id, ..)| id));
        for (result, (_, metric, scale)) in results.unwrap_or_default().into_iter().zip(METRICS) {
            measured.fill(metric, || Some(result.ok()?.value * scale));
        }
        measured
    }
}
