apiVersion: v2
name: aliquot
description: GPU sharing for Kubernetes, with memory and compute limits that hold
type: application
version: 0.1.0
appVersion: 0.1.0
# The "-0" admits vendors' versions, such as v1.31.4-eks-2d5f260.
kubeVersion: ">=1.29.0-0"
keywords: [gpu, nvidia, scheduler, device-plugin]
annotations:
  licenses: Apache-2.0
