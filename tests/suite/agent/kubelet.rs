//! A kubelet's pod-resources service: gRPC on a Unix socket. Its messages are written out field by
//! field, with the numbers of `k8s.io/kubelet/pkg/apis/podresources/v1/api.proto` as compiled into
//! the kubelet of Kubernetes 1.34, and share no code with the agent's.

use std::path::Path;
use std::sync::{Arc, Mutex};

use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Runtime;

pub enum Given<'a> {
    /// A resource's name, and ids.
    Devices(&'a str, &'a [&'a str]),
    /// A DRA driver's name, and a device's.
    Claimed(&'a str, &'a str),
}

#[derive(Clone, Default)]
struct Answers {
    pods: Vec<u8>,
    allocatable: Vec<u8>,
    is_stuck: bool,
    refusal: Option<&'static str>,
}

/// It stops when this is dropped.
pub struct Kubelet {
    answers: Arc<Mutex<Answers>>,
    _runtime: Runtime,
}

fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let (mut bytes, mut length) = (vec![number << 3 | 2], content.as_ref().len());
    while length >= 0x80 {
        bytes.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&bytes, &[length as u8][..], content.as_ref()].concat()
}

fn container_devices(resource: &str, ids: &[&str]) -> Vec<u8> {
    let topology = field(3, field(1, [1 << 3, 1]));
    [field(1, resource), ids.iter().flat_map(|id| field(2, id)).collect(), topology].concat()
}

impl Kubelet {
    pub fn start(host_root: &Path) -> Self {
        let socket = host_root.join("var/lib/kubelet/pod-resources/kubelet.sock");
        std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
        std::fs::remove_file(&socket).ok();
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(async { UnixListener::bind(socket).unwrap() });
        let answers = Arc::<Mutex<Answers>>::default();
        let shared = Arc::clone(&answers);
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, Arc::clone(&shared)));
            }
        });
        Self { answers, _runtime: runtime }
    }

    /// Each is in the namespace `ml`, with one container.
    pub fn set_pods(&self, pods: &[(&str, Given)]) {
        let pod = |(name, given): &(&str, Given)| {
            let resources = match *given {
                Given::Devices(resource, ids) => field(2, container_devices(resource, ids)),
                Given::Claimed(driver, device) => {
                    let cdi = field(1, field(1, "k8s.gpu.nvidia.com/claim=x"));
                    let claimed = [cdi, field(2, driver), field(3, "gpu-01"), field(4, device)];
                    field(
                        5,
                        [field(2, "claim"), field(3, "ml"), field(4, claimed.concat())].concat(),
                    )
                }
            };
            let container = [field(1, "main"), resources, field(3, [0, 1, 2])].concat();
            field(1, [field(1, name), field(2, "ml"), field(3, container)].concat())
        };
        self.answers.lock().unwrap().pods = pods.iter().flat_map(pod).collect();
    }

    pub fn set_allocatable(&self, resource: &str, ids: &[&str]) {
        let each = ids.iter().flat_map(|id| field(1, container_devices(resource, &[id])));
        self.answers.lock().unwrap().allocatable = each.collect();
    }

    pub fn stop_answering(&self) {
        self.answers.lock().unwrap().is_stuck = true;
    }

    pub fn refuse(&self, message: &'static str) {
        self.answers.lock().unwrap().refusal = Some(message);
    }
}

async fn serve(stream: UnixStream, answers: Arc<Mutex<Answers>>) {
    let mut connection = h2::server::handshake(stream).await.unwrap();
    while let Some(Ok((request, mut responder))) = connection.accept().await {
        let answers = answers.lock().unwrap().clone();
        tokio::spawn(async move {
            let (head, mut body) = request.into_parts();
            assert_eq!((head.method.as_str(), head.uri.host()), ("POST", Some("localhost")));
            assert_eq!(
                [&head.headers["content-type"], &head.headers["te"]],
                ["application/grpc", "trailers"]
            );
            assert_eq!(body.data().await.unwrap().unwrap()[..], [0; 5]);
            let message = match head.uri.path() {
                _ if answers.is_stuck => std::future::pending().await,
                "/v1.PodResourcesLister/List" => answers.pods,
                "/v1.PodResourcesLister/GetAllocatableResources" => answers.allocatable,
                other => panic!("no method {other}"),
            };
            let response = http::Response::builder().header("content-type", "application/grpc");
            if let Some(why) = answers.refusal {
                let response = response.header("grpc-status", "8").header("grpc-message", why);
                responder.send_response(response.body(()).unwrap(), true).unwrap();
                return;
            }
            let mut reply = responder.send_response(response.body(()).unwrap(), false).unwrap();
            let framed = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
            reply.send_data(framed.into(), false).unwrap();
            let status = (http::HeaderName::from_static("grpc-status"), http::HeaderValue::from(0));
            reply.send_trailers([status].into_iter().collect()).unwrap();
        });
    }
}
