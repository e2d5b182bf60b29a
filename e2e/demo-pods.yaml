apiVersion: v1
kind: Namespace
metadata:
  name: demo
  labels: {step: namespace, pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: Pod
metadata:
  name: steady
  labels: {step: pods}
  annotations:
    nvidia.com/gpumem: 16Gi
    nvidia.com/gpucores: "30"
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: main
      image: localhost/aliquot-sim:dev
      command: [aliquot-workload, sizes, alloc=12Gi, burn]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Pod
metadata:
  name: greedy
  labels: {step: pods}
  annotations:
    nvidia.com/gpumem: 4Gi
    nvidia.com/gpucores: "70"
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: main
      image: localhost/aliquot-sim:dev
      command: [sh, -c, "aliquot-workload sizes alloc=3Gi alloc=2Gi; exec aliquot-workload burn"]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Pod
metadata:
  name: too-big
  labels: {step: pods}
  annotations:
    nvidia.com/gpumem: 100Gi
    nvidia.com/gpucores: "50"
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 1
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: main
      image: localhost/aliquot-sim:dev
      command: [aliquot-workload, sizes]
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
