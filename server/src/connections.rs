//! Bounds on connections: how many, and how slow.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum_server::accept::{Accept, NoDelayAcceptor};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use futures_util::future::{BoxFuture, FutureExt};
use gpuherd_protocol::limits::IDLE_CONNECTION;
use hyper_util::rt::TokioTimer;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Sleep, sleep};
use tracing::warn;

/// Every host keeps one open, and so does everybody who waits for an allocation.
const MOST_CONNECTIONS: usize = 50_000;
/// Also the most that is read ahead on each connection.
const MOST_HEAD_BYTES: usize = 64 << 10;
const LONGEST_HEAD: Duration = Duration::from_secs(10);
const TOO_SLOW: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

static CONNECTIONS: Semaphore = Semaphore::const_new(MOST_CONNECTIONS);

pub type Handle = axum_server::Handle<SocketAddr>;

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    // The usual soft limit is 1,024 files.
    let files = Resource::RLIMIT_NOFILE;
    if let Err(error) = getrlimit(files).and_then(|(_, most)| setrlimit(files, most, most)) {
        warn!("cannot raise the limit on open files, which bounds the number of hosts: {error}");
    }
    let listener = TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    // The standard library's backlog of 128 would make a returning fleet wait for retransmissions.
    nix::sys::socket::listen(&listener, nix::sys::socket::Backlog::MAXCONN)?;
    // Connections inherit it. One whose client stops reading is dropped, with the answer that waits for it.
    #[cfg(target_os = "linux")]
    nix::sys::socket::setsockopt(&listener, nix::sys::socket::sockopt::TcpUserTimeout, &30_000)?;
    Ok(listener)
}

pub async fn serve(
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    router: Router,
    handle: Handle,
) -> io::Result<()> {
    let mut server = axum_server::from_tcp(listener)?
        .handle(handle)
        .first_request_timeout(IDLE_CONNECTION)
        .http1_only();
    server
        .http_builder()
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_CONNECTION)
        .max_buf_size(MOST_HEAD_BYTES);
    let (service, tcp) =
        (router.into_make_service_with_connect_info::<SocketAddr>(), NoDelayAcceptor::new());
    match tls {
        Some(tls) => {
            server.acceptor(Doorman(RustlsAcceptor::new(tls).acceptor(tcp))).serve(service).await
        }
        None => server.acceptor(Doorman(tcp)).serve(service).await,
    }
}

#[derive(Clone)]
struct Doorman<A>(A);

impl<A, I, S> Accept<I, S> for Doorman<A>
where
    A: Accept<I, S, Stream: 'static, Service: 'static, Future: Send + 'static>,
{
    type Stream = Watched<A::Stream>;
    type Service = A::Service;
    type Future = BoxFuture<'static, io::Result<(Self::Stream, Self::Service)>>;

    fn accept(&self, stream: I, service: S) -> Self::Future {
        let (place, accepting) = (CONNECTIONS.try_acquire(), self.0.accept(stream, service));
        let watch = async move {
            let _place = place.map_err(io::Error::other)?;
            let (stream, service) = accepting.await?;
            Ok((Watched { stream, head: Head::Awaited, _place }, service))
        };
        watch.boxed()
    }
}

/// Answers 408 to a client that begins its first request and dawdles over the head. hyper would only hang up,
/// as it still does after [`IDLE_CONNECTION`] for later requests.
struct Watched<S> {
    stream: S,
    head: Head,
    _place: SemaphorePermit<'static>,
}

enum Head {
    Awaited,
    /// With the number of line ends that came last.
    Begun(Pin<Box<Sleep>>, u8),
    Whole,
}

impl Head {
    fn follow(&mut self, bytes: &[u8]) {
        if matches!(self, Self::Awaited) && !bytes.is_empty() {
            *self = Self::Begun(Box::pin(sleep(LONGEST_HEAD)), 0);
        }
        let Self::Begun(_, line_ends) = self else { return };
        let is_whole = bytes.iter().filter(|&&byte| byte != b'\r').any(|&byte| {
            *line_ends = if byte == b'\n' { *line_ends + 1 } else { 0 };
            *line_ends == 2
        });
        if is_whole {
            *self = Self::Whole;
        }
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if let Head::Begun(deadline, _) = &mut self.head
            && deadline.poll_unpin(task).is_ready()
        {
            // Nothing has been sent yet, so there is room for it.
            _ = Pin::new(&mut self.stream).poll_write(task, TOO_SLOW);
            _ = Pin::new(&mut self.stream).poll_shutdown(task);
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(task, buffer))?;
        self.head.follow(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(task)
    }
}
