# 4 GiB and 30% of one card. `kubectl logs slice-by-annotation` shows a card of 4096MiB.
apiVersion: v1
kind: Pod
metadata:
  name: slice-by-annotation
  annotations:
    nvidia.com/gpumem: "4096"
    nvidia.com/gpucores: "30"
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.8.1-base-ubuntu24.04
      command: [nvidia-smi]
