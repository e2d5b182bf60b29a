# Four replicas with 8 GiB each on A100s or H100s. The sidecar gets no GPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 4
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
      annotations:
        nvidia.com/gpumem: 8Gi
        nvidia.com/gpucores: "20"
        nvidia.com/use-gputype: A100,H100
        aliquot.dev/containers: server
    spec:
      containers:
        - name: server
          image: nvidia/cuda:12.8.1-base-ubuntu24.04
          command: [nvidia-smi, --loop=60]
        - name: sidecar
          image: busybox:1.37
          command: [sleep, infinity]
