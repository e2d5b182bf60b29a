# A whole card, shared with nobody.
apiVersion: v1
kind: Pod
metadata:
  name: whole-card
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.8.1-base-ubuntu24.04
      command: [nvidia-smi]
      resources:
        limits:
          nvidia.com/gpu: 1
