# Apply an overlay, not this. The overlays give the jobs their clusters.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tta4sr
resources:
  - namespace.yaml
  - settings.yaml
  - postgres.yaml
  - mlflow.yaml
  - raycluster.yaml
  - jobs.yaml
  - nightly.yaml
  - recommender.yaml
patches:
  - {target: {kind: RayJob}, path: submitter.yaml}
# By digest, as `docker push` prints it. Under a tag alone, each node keeps the build that it has.
images:
  - name: tta4sr-cpu
    newName: registry.example.com/tta4sr
    newTag: cpu
    digest: sha256:YOUR_CPU_DIGEST
  - name: tta4sr-cuda
    newName: registry.example.com/tta4sr
    newTag: cuda
    digest: sha256:YOUR_CUDA_DIGEST
