# A quarter of the memory and 30% of the time of each of two cards, written as HAMi's manifests are.
apiVersion: v1
kind: Pod
metadata:
  name: slices-by-resource
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.8.1-base-ubuntu24.04
      command: [nvidia-smi]
      resources:
        limits:
          nvidia.com/gpu: 2
          nvidia.com/gpumem-percentage: 25
          nvidia.com/gpucores: 30
