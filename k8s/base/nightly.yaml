# Each night: new evidence from the log, which the servers swap in by themselves, and everyone's
# lists. Each step starts only if the one before succeeded. The last fails if a new sweep is due.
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
      podFailurePolicy:  # no retry cures "sweep again"
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [3]}
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: submit  # to the standing cluster, as one job, so that stopping it stops all
              image: tta4sr-cpu
              command:
                - sh
                - -ec
                - |
                  id=nightly-$(date +%s)
                  # Its own status is 0 for a job that was stopped, and 1 for any failure.
                  ray job submit --submission-id "$id" -- "$@" || true
                  case $(ray job status "$id") in
                    *"Job '$id' succeeded"*) ;;
                    *"failed with exit code 3,"*) exit 3 ;;
                    *) exit 1 ;;
                  esac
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
                  python pipelines/watch.py policies/today
              env:
                - {name: RAY_ADDRESS, value: "http://ray-head-svc:8265"}
                - {name: RAY_AUTH_MODE, value: token}
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: ray, key: auth_token}
              resources:
                requests: {cpu: 100m, memory: 256Mi}
                limits: {cpu: "1", memory: 1Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
