# The image that the Dockerfile builds. All three services run from it.
image:
  repository: aliquot
  # Empty: the chart's appVersion.
  tag: ""
  # Such as sha256:4f5c...; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Starts the name of every object. Empty: the release's name, with "-aliquot" added if it lacks that.
fullnameOverride: ""
# Added to every object and pod.
commonLabels: {}

log:
  # error, warn, info, debug or trace.
  level: info
  # text or json.
  format: text

# The name that the webhook writes into GPU pods' spec.schedulerName.
schedulerName: aliquot-scheduler

# GPU pods that name another scheduler. One that is in neither list is refused.
otherSchedulers:
  # Aliquot's scheduler takes these over. A leading * matches any text. The default is JupyterHub's.
  adopt: ["*-user-scheduler"]
  # These keep their pods, such as volcano, and the pods are kept off the nodes of node.nodeSelector.
  leaveAlone: []

# What pods ask for, as resources or as annotations.
resourceNames:
  gpu: nvidia.com/gpu
  memory: nvidia.com/gpumem
  memoryPercentage: nvidia.com/gpumem-percentage
  cores: nvidia.com/gpucores
  priority: nvidia.com/priority

# Defaults and caps for containers that ask for a GPU. Memory and cores are for each card.
perContainer:
  # Completes a request, so that a bare nvidia.com/gpu gets a slice: {memory: 8Gi, cores: 10}. Empty: whole cards.
  default: {}
  # For pods that do not say: time-sliced, or concurrent, which needs node.concurrent.
  sharing: time-sliced
  # The most that one may ask for or be resized to: {memory: 40Gi, cores: 50, gpu: 2}.
  max: {}
  # By namespace. A default or a sharing replaces the one above. Each cap replaces its like, and `none` lifts it.
  #   research: {default: {}, max: {memory: none, cores: none, gpu: 8}}
  namespaces: {}

# What new grants say. Running pods keep what they got.
enforcement:
  # enforce, or observe: count and log what would be refused, and hold nothing back.
  mode: enforce
  # What a share means. burst: a floor, and idle time is lent. force: a hard cap. disable: no pacing.
  policy: burst
  # The other policies that a pod may choose for itself. A pod that chooses force takes nothing from anyone.
  podPolicies: [force]
  # High priority gets a bounded part of a card's spare time. In these namespaces, or with these
  # PriorityClasses, it takes all that it can use.
  spareFirst:
    namespaces: []
    priorityClasses: []

# Keeps a drain from taking both replicas of the scheduler or the webhook at once.
podDisruptionBudget:
  enabled: true

# Who may ask for the use of the pods that they can read. Unset, `groups` is system:authenticated, but
# system:serviceaccounts on GKE or when rendered without a cluster. There, name your users' groups.
tenants: {}
  # groups: [gpu-users]

# The labels are those by which your Prometheus or Grafana finds such objects.
monitoring:
  # This and the alerts need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    # The names of alerts to leave out.
    except: []
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
  # The pod labels that are recorded with each booking, for `aliquot usage --by label=KEY`.
  usageLabels: [team, app, app.kubernetes.io/name]

# The extender, and the kube-scheduler that calls it.
scheduler:
  # One leads; the others stand by.
  replicas: 2
  # How nodes and cards are chosen for pods that do not say: least-waste, binpack or spread.
  policy: least-waste
  # Evict pods of a lower PriorityClass to free cards.
  preemption: true
  # Room that frees up is kept for a pod that has waited this long, or has a higher priority. 0 keeps none.
  keepRoomAfterSeconds: 20
  # Once a pod has waited this long, evict pods that fit elsewhere to make room for it. With 0, only
  # `aliquot defrag --apply` does so.
  defragAfterSeconds: 0
  # Mark the nodes that tenants need, so that Cluster Autoscaler and Karpenter keep them.
  protectNodes: true
  # The kinds of node that the autoscaler can add, the preferred first. Aliquot asks for as many as its pods need.
  #   - {cards: 2, memory: 79Gi, model: NVIDIA H100, cpu: 30, hostMemory: 200Gi, labels: {pool: gpu}, taints: ["gpu:NoSchedule"]}
  nodeShapes: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  kubeScheduler:
    image:
      repository: registry.k8s.io/kube-scheduler
      # Empty: the cluster's own version.
      tag: ""
      digest: ""
      pullPolicy: IfNotPresent
    # API requests a second, for its events and status updates.
    qps: 200
    extraArgs: []
    # It caches every pod in the cluster, so it has no memory limit.
    resources:
      requests: {cpu: 50m, memory: 128Mi}
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podAnnotations: {}

# The admission webhook.
webhook:
  replicas: 2
  # The port that the API server calls. Private GKE clusters open 10250 to it by default.
  port: 10250
  # For an API server that cannot reach pods, as on EKS with an overlay network. Port 10250 becomes 10260.
  hostNetwork: false
  # A RuntimeClass of NVIDIA's runtime, for GPU pods that name none. No node needs one for CUDA.
  gpuPodRuntimeClassName: ""
  # By default the webhook issues, renews and repairs its own certificate.
  certManager:
    enabled: false
    # Such as {kind: ClusterIssuer, name: internal}. It must fill in ca.crt. Empty: a self-signed authority.
    issuerRef: {}
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 256Mi}
  priorityClassName: system-cluster-critical
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# The device plugin and agent on each GPU node.
node:
  # How many containers may share a card.
  slotsPerCard: 10
  # Kept back on each card for what runs outside Kubernetes: MiB, or a size such as 1Gi.
  reservedMemory: 0
  # Cards that Aliquot leaves alone, by index or UUID.
  hiddenCards: []
  # Lets pods that ask for elastic memory oversubscribe a card. It is off until both are raised.
  elastic:
    # The most that a card's grants may total, as a multiple of its memory.
    overcommit: 1
    # The most that a node's elastic grants may total. Parked memory takes up to this much of its RAM.
    hostMemory: 0
  # Runs MPS for pods that ask for concurrent sharing. Its daemon is root on the node: see docs/concurrent.md.
  concurrent: false
  # How cards get into containers: cdi, variable or mounts. With auto, each node takes the first that it can.
  delivery: auto
  # The settings above, for the nodes that a label selector matches. Later entries win.
  #   - selector: {matchLabels: {pool: notebooks}}
  #     slotsPerCard: 20
  overrides: []
  # Xid errors that are an application's fault, and leave a card healthy.
  ignoredXids: [13, 31, 43, 45, 68, 109]
  # How long a card takes no new pods after any other Xid error. After a fatal one, it must also recover.
  xidRecoverySeconds: 300
  # A pod that escapes its grant always raises an event and a metric. These say when it is evicted as well.
  evict:
    # It is over its grant, and the excess takes room that other pods were granted.
    crowdingOut: true
    # It is over its grant, whether or not the card has room.
    overGrant: false
    withoutLibrary: false
  # From Kubernetes 1.30, lets each agent change only its own annotations on its own node, and the scheduler only its marks.
  admissionPolicy: true
  # Where kubelet.sock is. Kubelet's --root-dir does not move it, but some distributions do.
  devicePluginDir: /var/lib/kubelet/device-plugins
  # The folder that NVIDIA's driver is installed under. Empty: the agent looks in the usual places.
  driverRoot: ""
  # The agent's own RuntimeClass. It needs none.
  runtimeClassName: ""
  # The agent is always privileged as well.
  securityContext:
    runAsUser: 0
    readOnlyRootFilesystem: true
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  priorityClassName: system-node-critical
  podAnnotations: {}
  # The chart keeps the agent to x86-64 Linux. On a node without NVIDIA's driver it offers nothing.
  nodeSelector: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}
