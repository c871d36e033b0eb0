//! A proxy on loopback that can become a black hole. A connection that it has cut stays open and
//! silent for good, as when a firewall forgets it: neither end hears a reset, or the other's close.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;

use nix::sys::socket::{Shutdown, shutdown};

pub struct Link {
    pub address: SocketAddr,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    trap: Option<&'static str>,
    /// For each connection, whether it is cut.
    connections: Vec<Weak<AtomicBool>>,
}

impl Link {
    /// `dial` makes the far end of each connection.
    pub fn to<S: Into<OwnedFd>>(dial: impl Fn() -> io::Result<S> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("an address");
        let state = Arc::default();
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            // A failure closes the connection, which is how the near end hears of it.
            listener.incoming().flatten().for_each(|near| _ = join(near, &dial, &shared));
        });
        Self { address, state }
    }

    /// Cuts each connection just as this text is about to pass, in either direction.
    pub fn trap(&self, text: &'static str) {
        lock(&self.state).trap = Some(text);
    }

    /// Whether some open connection is cut.
    pub fn has_caught(&self) -> bool {
        let state = lock(&self.state);
        state.connections.iter().filter_map(Weak::upgrade).any(|cut| cut.load(Ordering::Relaxed))
    }

    /// Cuts every connection, and new ones too.
    pub fn cut(&self) {
        let mut state = lock(&self.state);
        state.is_cut = true;
        for is_cut in state.connections.iter().filter_map(Weak::upgrade) {
            is_cut.store(true, Ordering::Relaxed);
        }
    }

    /// Lets new connections through.
    pub fn mend(&self) {
        let mut state = lock(&self.state);
        (state.is_cut, state.trap) = (false, None);
    }
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().expect("nothing panics under this lock")
}

fn join<S: Into<OwnedFd>>(
    mut near: TcpStream,
    dial: impl Fn() -> io::Result<S>,
    shared: &Arc<Mutex<State>>,
) -> io::Result<()> {
    let mut state = lock(shared);
    if state.is_cut {
        thread::spawn(move || io::copy(&mut near, &mut io::sink()));
        return Ok(());
    }
    near.set_nodelay(true)?;
    let [near, far] = [near.into(), dial()?.into()].map(|end: OwnedFd| Arc::new(File::from(end)));
    let is_cut = Arc::default();
    state.connections.push(Arc::downgrade(&is_cut));
    for (from, to) in [(Arc::clone(&near), Arc::clone(&far)), (far, near)] {
        let (is_cut, state) = (Arc::clone(&is_cut), Arc::clone(shared));
        thread::spawn(move || carry(&from, &to, &is_cut, &state));
    }
    Ok(())
}

fn carry(mut from: &File, mut to: &File, is_cut: &AtomicBool, state: &Mutex<State>) {
    let mut buffer = [0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let (bytes, trap) = (&buffer[..length], lock(state).trap);
        if trap.is_some_and(|text| bytes.windows(text.len()).any(|own| own == text.as_bytes())) {
            is_cut.store(true, Ordering::Relaxed);
        }
        if !is_cut.load(Ordering::Relaxed) && to.write_all(bytes).is_err() {
            break;
        }
    }
    if !is_cut.load(Ordering::Relaxed) {
        shutdown(to.as_raw_fd(), Shutdown::Both).ok();
    }
}
