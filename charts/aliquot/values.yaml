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
  # Whether a pod may choose its own policy.
  podsMayChoosePolicy: false

# The extender, and the kube-scheduler that calls it.
scheduler: {}

# The admission webhook.
webhook: {}

# The device plugin and agent on each GPU node.
node: {}
