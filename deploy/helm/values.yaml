# No image is published. Build them from the Dockerfile, and push them to a registry of yours.
imagePullSecrets: []

server:
  enabled: true
  # Required, as in registry.example.com/gpuherd:0.1.0.
  image: ""
  replicas: 2
  # Required: a Secret of yours that holds postgres://USER:PASSWORD@HOST/NAME.
  database:
    secret: ""
    key: uri
  # The address that people and agents use. With an Ingress it is https://HOST by default.
  publicUrl: ""
  # A kubernetes.io/tls Secret. Without one, the server makes an authority of its own.
  tlsSecret: ""
  service:
    type: ClusterIP
    annotations: {}
  # With a host, an Ingress ends HTTPS with tlsSecret, or with its controller's own certificate,
  # and the pods speak plain HTTP.
  ingress:
    host: ""
    className: ""
    annotations: {}
  # Any other setting, in the form of a container's env.
  env: []
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

agent:
  enabled: true
  # Required, as in registry.example.com/gpuherd-agent:0.1.0.
  image: ""
  # The server's URL. By default it is this release's server.
  server: ""
  # For a server with an authority of its own, which prints this at each start.
  caFingerprint: ""
  # Required: an enrolment token, or a Secret of yours with one under the key `token`.
  token: ""
  tokenSecret: ""
  tags:
    cluster: main
  # Kubernetes gives the kernel log only to a privileged pod. Without that, the agent misses some
  # Xids, such as 79 and 119, and the processes on MIG slices.
  privileged: false
  # Folders on the node. The first keeps its identity, its token and its undelivered samples.
  spoolDir: /var/lib/gpuherd-agent
  podResourcesDir: /var/lib/kubelet/pod-resources
  # As NVIDIA's GPU Operator names it. Leave it empty where NVIDIA's runtime is the default.
  runtimeClassName: nvidia
  # With neither of these, it runs on the nodes with the label nvidia.com/gpu.present=true.
  nodeSelector: {}
  affinity: {}
  # A GPU costs as much on a tainted node.
  tolerations:
    - operator: Exists
  priorityClassName: ""
  env: []
  # For a driver that the runtime does not mount.
  volumes: []
  volumeMounts: []
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  podAnnotations: {}

# Reports the cluster's queue, under the name in agent.tags.cluster. See docs/kubernetes.md.
connector:
  enabled: false
  # Required, as in registry.example.com/gpuherd-connector:0.1.0.
  image: ""
  # By default these two are the agents'.
  server: ""
  caFingerprint: ""
  # Required: a token with the scope connect, or a Secret of yours with one under the key `token`.
  token: ""
  tokenSecret: ""
  # The namespaces whose GPU pods gpuherd schedules, each with the defaults for its pods, as in
  # `ml: {team: vision, class: auto}`. With none, the connector can write nothing.
  manage: {}
  # Lets the policy on idle allocations warn and evict pods.
  reclaimIdle: false
  # While it manages. All of them serve the webhook, and one leads.
  replicas: 2
  priorityClassName: ""
  env: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
