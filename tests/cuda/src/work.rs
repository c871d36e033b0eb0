//! Modules, memory, streams, events and launches. A handle is an index.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::device::CURRENT;
use crate::model::{self, Kernel};
use crate::{
    ILLEGAL_ADDRESS, INVALID_VALUE, NOT_FOUND, NOT_READY, SUCCESS, Status, outside, write,
};

/// The probe promises no longer launch, and no longer queue.
const LAUNCH_NS: u32 = 1_000_000;
const QUEUE_NS: u64 = 40_000_000;

struct State {
    ptx: String,
    functions: Vec<String>,
    allocations: Vec<Range<u64>>,
    counters: BTreeMap<u64, u64>,
    streams: Vec<Stream>,
    events: Vec<Event>,
}

#[derive(Default)]
struct Stream {
    context: usize,
    queued_until_ns: u64,
    seen_until_ns: u64,
    running: Option<Kernel>,
}

#[derive(Clone, Copy, Default)]
struct Event {
    stream: usize,
    at_ns: u64,
    /// Each is not ready the first time that it is asked.
    asked: bool,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        ptx: String::new(),
        functions: Vec::new(),
        allocations: Vec::new(),
        counters: BTreeMap::new(),
        streams: Vec::new(),
        events: Vec::new(),
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn add<T>(list: &mut Vec<T>, item: T, handle: Option<&mut usize>) -> Status {
    list.push(item);
    write(handle, list.len() - 1)
}

impl State {
    fn holds(&self, address: u64, bytes: u64) -> bool {
        self.allocations.iter().any(|own| own.start <= address && address + bytes <= own.end)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: Option<&mut usize>, ptx: *const c_char) -> Status {
    // SAFETY: PTX ends in a NUL.
    state().ptx = unsafe { CStr::from_ptr(ptx) }.to_string_lossy().into_owned();
    write(module, CURRENT.get())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Option<&mut usize>,
    module: usize,
    name: *const c_char,
) -> Status {
    // SAFETY: the name ends in a NUL.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned();
    let mut state = state();
    match module == CURRENT.get() && state.ptx.contains(&format!(".entry {name}(")) {
        true => add(&mut state.functions, name, function),
        false => NOT_FOUND,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(_function: usize, which: u32, percent: i32) -> Status {
    if which == 9 && (0..=100).contains(&percent) { SUCCESS } else { INVALID_VALUE }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Option<&mut u64>, bytes: usize) -> Status {
    let allocations = &mut state().allocations;
    let start = (allocations.len() as u64 + 1) << 40;
    allocations.push(start..start + bytes as u64);
    write(address, start)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(address: u64, _byte: u8, bytes: usize, _stream: usize) -> Status {
    if state().holds(address, bytes as u64) { SUCCESS } else { INVALID_VALUE }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoH_v2(count: Option<&mut u64>, address: u64, bytes: usize) -> Status {
    match state().counters.get(&address) {
        Some(&rounds) if bytes == size_of::<u64>() => write(count, rounds),
        _ => INVALID_VALUE,
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Option<&mut usize>, _flags: u32) -> Status {
    add(&mut state().streams, Stream { context: CURRENT.get(), ..Stream::default() }, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Option<&mut usize>, _flags: u32) -> Status {
    add(&mut state().events, Event::default(), event)
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: usize, stream: usize) -> Status {
    let mut state = state();
    state.events[event] =
        Event { stream, at_ns: state.streams[stream].queued_until_ns, asked: false };
    outside::note_batch();
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: usize) -> Status {
    let mut state = state();
    let Event { stream, at_ns, asked } = state.events[event];
    state.events[event].asked = true;
    if outside::has("fault") {
        outside::note_idle();
        return ILLEGAL_ADDRESS;
    }
    if !asked {
        return NOT_READY;
    }
    let stream = &mut state.streams[stream];
    stream.seen_until_ns = at_ns;
    if at_ns == stream.queued_until_ns {
        stream.running = None;
        outside::note_idle();
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(elapsed_ms: Option<&mut f32>, from: usize, to: usize) -> Status {
    let events = &state().events;
    write(elapsed_ms, (events[to].at_ns - events[from].at_ns) as f32 / 1e6)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: usize,
    blocks: u32,
    _grid_y: u32,
    _grid_z: u32,
    threads: u32,
    _block_y: u32,
    _block_z: u32,
    _shared_bytes: u32,
    stream: usize,
    arguments: &[*const c_void; 5],
    _extra: *const c_void,
) -> Status {
    // SAFETY: these are the types of every kernel's first parameters.
    let (counter, data, duration_ns, size): (u64, u64, u32, u32) = unsafe {
        (*arguments[0].cast(), *arguments[1].cast(), *arguments[2].cast(), *arguments[3].cast())
    };
    let mut state = state();
    let name = state.functions[function].clone();
    let kernel = Kernel { name, blocks, threads, context: CURRENT.get() };
    let read_bytes = u64::from(blocks) * u64::from(size) * 16;
    let reads_astray = kernel.name.starts_with("read_") && !state.holds(data, read_bytes);
    if reads_astray || !counter.is_multiple_of(8) || !state.holds(counter, 8) {
        return ILLEGAL_ADDRESS;
    }

    let others = state.streams.iter().enumerate().filter(|(other, _)| *other != stream);
    let mut others = others.filter_map(|(_, other)| other.running.as_ref());
    let slowed = outside::has("workload")
        || others.any(|other| model::contend(&kernel, other) || outside::has("no-overlap"));
    *state.counters.entry(counter).or_default() += if slowed { 500 } else { 1_000 };

    let own = &mut state.streams[stream];
    own.queued_until_ns += u64::from(duration_ns);
    let bounded = duration_ns <= LAUNCH_NS && own.queued_until_ns - own.seen_until_ns <= QUEUE_NS;
    if !bounded || own.context != kernel.context || blocks == 0 || !(1..=1_024).contains(&threads) {
        return INVALID_VALUE;
    }
    if own.running.is_none() {
        outside::note_busy(&kernel.name, blocks, threads);
    }
    own.running = Some(kernel);
    SUCCESS
}
