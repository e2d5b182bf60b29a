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

# What pods ask for, as resources or as annotations.
resourceNames:
  gpu: nvidia.com/gpu
  memory: nvidia.com/gpumem
  memoryPercentage: nvidia.com/gpumem-percentage
  cores: nvidia.com/gpucores
  priority: nvidia.com/priority

# What new grants say. Running pods keep what they got.
enforcement:
  # enforce, or observe: count and log what would be refused, and hold nothing back.
  mode: enforce
  # What a share means. burst: a floor, and idle time is lent. force: a hard cap. disable: no pacing.
  policy: burst
  # The other policies that a pod may choose for itself. A pod that chooses force takes nothing from anyone.
  podPolicies: [force]

# Keeps a drain from taking both replicas of the scheduler or the webhook at once.
podDisruptionBudget:
  enabled: true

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

# The extender, and the kube-scheduler that calls it.
scheduler:
  # One leads; the others stand by.
  replicas: 2
  # How nodes and cards are chosen for pods that do not say: least-waste, binpack or spread.
  policy: least-waste
  # Evict pods of a lower PriorityClass to free cards.
  preemption: true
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
  # Given to GPU pods that name no RuntimeClass. Set it, usually to "nvidia", where NVIDIA's runtime is
  # not the nodes' default.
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
  # The settings above, for the nodes that a label selector matches. Later entries win.
  #   - selector: {matchLabels: {pool: notebooks}}
  #     slotsPerCard: 20
  overrides: []
  # Xid errors that are an application's fault, and leave a card healthy.
  ignoredXids: [13, 31, 43, 45, 68, 109]
  # How long a card takes no new pods after any other Xid error.
  xidRecoverySeconds: 300
  # Both always raise an event and a metric. These evict the pod as well.
  evict:
    overGrant: false
    withoutLibrary: false
  # From Kubernetes 1.30, lets each agent change only its own annotations on its own node.
  admissionPolicy: true
  # Where kubelet.sock is. Kubelet's --root-dir does not move it, but some distributions do.
  devicePluginDir: /var/lib/kubelet/device-plugins
  # Set it, usually to "nvidia", where NVIDIA's runtime is not the nodes' default.
  runtimeClassName: ""
  # Root, with just the rights to read and delete the files that tenants leave in their ledger folders.
  securityContext:
    runAsUser: 0
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities:
      drop: [ALL]
      add: [DAC_OVERRIDE, FOWNER]
    seccompProfile:
      type: RuntimeDefault
  resources:
    requests: {cpu: 10m, memory: 64Mi}
    limits: {memory: 256Mi}
  priorityClassName: system-node-critical
  podAnnotations: {}
  # On a node without NVIDIA's driver the agent offers nothing.
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  affinity: {}
