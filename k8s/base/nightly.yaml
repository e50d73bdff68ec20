# Each night: new evidence from the log, everyone's lists, and a new version of the served model.
# Each step starts only if the one before succeeded. The alias `served` moves after a smoke test.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly
  labels: {tta4sr/part: nightly}
spec:
  schedule: 0 3 * * *
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: nightly
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          initContainers:
            - name: submit  # to the standing cluster, as one job, so that stopping it stops all
              image: tta4sr-cpu
              command:
                - sh
                - -ec
                - |
                  id=nightly-$(date +%s)
                  ray job submit --submission-id "$id" -- "$@"
                  # That also succeeds for a job that was stopped.
                  ray job status "$id" | grep "Job '$id' succeeded"
                - submit
              args:
                - timeout  # there and not here, or a stuck job would outlive this pod
                - 6h
                - sh
                - -c
                - >-
                  python pipelines/verdict.py runs/sweep &&
                  python pipelines/refresh.py --model models/shop --policy runs/sweep
                  --input logs/events.csv --out policies/today &&
                  python pipelines/recommend.py --model models/shop --policy policies/today
                  --input logs/events.csv --out recommendations/top.parquet &&
                  tta4sr log-model --model models/shop --policy policies/today --register-as shop
              env:
                - {name: RAY_ADDRESS, value: "http://ray-head-svc:8265"}
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: ray, key: auth_token}
              resources: &small
                requests: {cpu: 100m, memory: 256Mi}
                limits: {cpu: "1", memory: 1Gi}
              securityContext: &container
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
            - name: restart-servers  # a server looks up the alias only as it starts
              image: &kubectl registry.k8s.io/kubectl:v1.34.0
              args: [rollout, restart, deployment/recommender]
              resources: *small
              securityContext: *container
          containers:
            - name: await-servers  # so that a version that cannot load fails the night
              image: *kubectl
              args: [rollout, status, deployment/recommender, --timeout=1h]
              resources: *small
              securityContext: *container
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nightly
  labels: {tta4sr/part: nightly}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: restart-recommender
  labels: {tta4sr/part: nightly}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [recommender]
    verbs: [get, list, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restart-recommender
  labels: {tta4sr/part: nightly}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: restart-recommender}
subjects:
  - {kind: ServiceAccount, name: nightly}
