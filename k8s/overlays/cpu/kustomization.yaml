apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
patches:
  - target: {kind: ConfigMap, name: jobs}
    patch: |
      - {op: add, path: /data/TTA4SR_CPUS, value: "8"}
  - target: {kind: RayCluster}
    patch: |
      - {op: test, path: /spec/workerGroupSpecs/1/groupName, value: gpu}
      - {op: remove, path: /spec/workerGroupSpecs/1}
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets:
      - select: {kind: RayJob}
        fieldPaths: [spec.rayClusterSpec]
        options: {create: true}
