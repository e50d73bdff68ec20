apiVersion: v1
kind: Namespace
metadata:
  name: tta4sr
  labels:
    tta4sr/part: platform
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted  # at `kubectl apply`, before any pod is refused
---
# Annotate it for your cloud's workload identity, and the Secret `s3` is not needed.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tta4sr
  labels: {tta4sr/part: platform}
