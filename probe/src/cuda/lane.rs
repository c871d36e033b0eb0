//! A stream that is kept full of one stressor's launches, and counts the work that they do.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use cudarc::driver::sys::{self, CUresult};

use super::{Context, call, check, look_up};
use crate::interrupt;
use crate::rate::Mark;
use crate::stressors::Launch;

const PTX: &str = concat!(include_str!("../../kernels/stressors.ptx"), "\0");

/// So at most 40 ms of work is ever queued: enough to outlast a pause of the host, and soon over.
const BATCH_NS: u32 = 10_000_000;
const QUEUED_BATCHES: usize = 4;
/// One more, since a batch's time runs from the event of the one before.
const EVENTS: usize = QUEUED_BATCHES + 1;
const COUNTER_BYTES: usize = size_of::<u64>();

/// How often to call [`Lane::pump`].
pub const POLL: Duration = Duration::from_millis(1);
/// A GPU that does not finish its queue in this time has hung.
pub const STALL: Duration = Duration::from_secs(10);

pub struct Lane {
    pub context: Context,
    module: sys::CUmodule,
    stream: sys::CUstream,
    events: [sys::CUevent; EVENTS],
    /// A counter for each queued batch, so that none is read while a kernel adds to it.
    counters: sys::CUdeviceptr,
    counted: [u64; QUEUED_BATCHES],
    data: sys::CUdeviceptr,
    data_bytes: u64,
    running: Option<(sys::CUfunction, Launch)>,
    batches_queued: usize,
    batches_done: usize,
    launches: u32,
    mark: Mark,
}

impl Lane {
    /// `data_bytes` is the most that any of its launches will read.
    pub fn new(context: Context, data_bytes: u64) -> Result<Self> {
        context.enter()?;
        let (mut module, mut stream, mut data) = (ptr::null_mut(), ptr::null_mut(), 0);
        let mut events = [ptr::null_mut(); EVENTS];
        let bytes = usize::try_from(data_bytes)? + QUEUED_BATCHES * COUNTER_BYTES;
        // SAFETY: the PTX ends in a NUL, each call writes one handle, and what is cleared was
        // allocated on the line before.
        unsafe {
            call!(cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
            call!(cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING as u32))?;
            for event in &mut events {
                call!(cuEventCreate(event, 0))?;
            }
            call!(cuMemAlloc_v2(&mut data, bytes))?;
            call!(cuMemsetD8Async(data, 0, bytes, stream))?;
        }
        Ok(Self {
            context,
            module,
            stream,
            events,
            counters: data + data_bytes,
            counted: [0; QUEUED_BATCHES],
            data,
            data_bytes,
            running: None,
            batches_queued: 0,
            batches_done: 0,
            launches: 0,
            mark: Mark::default(),
        })
    }

    /// Nothing is launched before [`Self::pump`].
    pub fn start(&mut self, launch: Launch) -> Result<()> {
        ensure!(launch.data_bytes <= self.data_bytes, "the stressor's buffer is too small");
        self.stop()?;
        let (mut function, shared_percent) =
            (ptr::null_mut(), if launch.prefers_l1 { 0 } else { 100 });
        let carveout = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        // SAFETY: the handles are this lane's, and the name ends in a NUL.
        unsafe {
            call!(cuModuleGetFunction(&mut function, self.module, launch.kernel.as_ptr()))?;
            call!(cuFuncSetAttribute(function, carveout, shared_percent))?;
            call!(cuEventRecord(self.event_before(self.batches_queued), self.stream))?;
        }
        (self.running, self.mark) = (Some((function, launch)), Mark::default());
        Ok(())
    }

    /// Fills the queue again, and gives the totals since the start.
    pub fn pump(&mut self) -> Result<Mark> {
        self.collect()?;
        while let Some((function, launch)) = self.running
            && self.batches_queued - self.batches_done < QUEUED_BATCHES
        {
            self.queue_batch(function, launch)?;
        }
        Ok(self.mark)
    }

    /// Waits for what is queued.
    pub fn stop(&mut self) -> Result<()> {
        self.running = None;
        let drained = interrupt::wait_regardless(STALL, POLL, || {
            self.collect()?;
            Ok((self.batches_done == self.batches_queued).then_some(()))
        })?;
        drained.with_context(|| format!("the GPU did not finish a stressor within {STALL:?}"))
    }

    fn event_before(&self, batch: usize) -> sys::CUevent {
        self.events[batch % EVENTS]
    }

    fn counter_of(&self, batch: usize) -> sys::CUdeviceptr {
        self.counters + (batch % QUEUED_BATCHES * COUNTER_BYTES) as u64
    }

    fn queue_batch(&mut self, function: sys::CUfunction, launch: Launch) -> Result<()> {
        let Launch { blocks, threads, mut duration_ns, mut size, .. } = launch;
        let (mut counter, mut data, stream) =
            (self.counter_of(self.batches_queued), self.data, self.stream);
        for _ in 0..BATCH_NS.div_ceil(launch.duration_ns) {
            self.launches = self.launches.wrapping_add(1);
            let mut arguments: [*mut c_void; 5] = [
                (&raw mut counter).cast(),
                (&raw mut data).cast(),
                (&raw mut duration_ns).cast(),
                (&raw mut size).cast(),
                (&raw mut self.launches).cast(),
            ];
            let (arguments, none) = (arguments.as_mut_ptr(), ptr::null_mut());
            // SAFETY: these are the kernels' `PARAMETERS`, which the driver copies before it
            // returns. `start` has checked that `data` holds what the kernel reads.
            unsafe {
                call!(cuLaunchKernel(
                    function, blocks, 1, 1, threads, 1, 1, 0, stream, arguments, none
                ))
            }?;
        }
        // SAFETY: both handles are this lane's.
        unsafe { call!(cuEventRecord(self.event_before(self.batches_queued + 1), stream)) }?;
        self.batches_queued += 1;
        Ok(())
    }

    /// Adds the batches that have ended to the mark.
    fn collect(&mut self) -> Result<()> {
        self.context.enter()?;
        while self.batches_done < self.batches_queued {
            let batch = self.batches_done;
            let (before, after) = (self.event_before(batch), self.event_before(batch + 1));
            look_up("cuEventQuery")?;
            // SAFETY: the event is this lane's.
            match unsafe { sys::cuEventQuery(after) } {
                CUresult::CUDA_ERROR_NOT_READY => break,
                status => check("cuEventQuery", status)?,
            }
            let (mut elapsed_ms, mut count, counter) = (0.0, 0_u64, self.counter_of(batch));
            // SAFETY: both events have passed, and `count` is as large as a counter. The copy does
            // not wait for the stream, which is non-blocking.
            unsafe {
                call!(cuEventElapsedTime(&mut elapsed_ms, before, after))?;
                call!(cuMemcpyDtoH_v2((&raw mut count).cast(), counter, COUNTER_BYTES))?;
            }
            let counted = std::mem::replace(&mut self.counted[batch % QUEUED_BATCHES], count);
            self.mark.rounds += count.saturating_sub(counted);
            self.mark.seconds += f64::from(elapsed_ms) / 1_000.0;
            self.batches_done += 1;
        }
        Ok(())
    }
}

/// An MPS client that ends with kernels still running can take the others with it.
impl Drop for Lane {
    fn drop(&mut self) {
        if self.running.is_some() {
            _ = self.stop();
        }
    }
}
