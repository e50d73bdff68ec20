apiVersion: v1
kind: Namespace
metadata:
  name: tta4sr
  labels: {tta4sr/part: platform}
---
# Annotate it for your cloud's workload identity, and the Secret `s3` is not needed.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tta4sr
  labels: {tta4sr/part: platform}
