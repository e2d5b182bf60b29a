//! GPU sharing for Kubernetes.

fn main() {}
