# Each night: new evidence from the log, everyone's lists, and a new version of the served model.
# The steps are Ray jobs on the standing cluster. Each starts only if the one before succeeded.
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
      activeDeadlineSeconds: 43200  # so that a stuck night cannot block the next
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
            - &step
              name: refresh
              image: tta4sr-cpu
              command: [ray, job, submit, "--address=http://ray-head-svc:8265", --]
              args:
                - python
                - pipelines/refresh.py
                - --model=models/shop
                - --policy=runs/sweep
                - --input=logs/events.csv
                - --out=policies/today
              env:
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
            - <<: *step
              name: recommend
              args:
                - python
                - pipelines/recommend.py
                - --model=models/shop
                - --policy=policies/today
                - --input=logs/events.csv
                - --out=recommendations/top.parquet
            - <<: *step
              name: log-model
              args:
                - tta4sr
                - log-model
                - --model=models/shop
                - --policy=policies/today
                - --register-as=shop
          containers:
            - name: restart-servers  # a server looks up the latest version only as it starts
              image: registry.k8s.io/kubectl:v1.34.0
              args: [rollout, restart, deployment/recommender]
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
  - {apiGroups: [apps], resources: [deployments], resourceNames: [recommender], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: restart-recommender
  labels: {tta4sr/part: nightly}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: restart-recommender}
subjects:
  - {kind: ServiceAccount, name: nightly}
