apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
  labels: {tta4sr/part: platform}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  template:
    metadata:
      labels: {app.kubernetes.io/name: mlflow}
    spec:
      serviceAccountName: tta4sr
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set MLFLOW_PORT, which MLflow reads, to a URL
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          image: tta4sr-cpu
          command: [mlflow, server]
          args:
            - --host=0.0.0.0
            - --port=5000
            - --workers=1
            - --backend-store-uri=postgresql+psycopg2://mlflow@postgres:5432/mlflow
            - --artifacts-destination=$(TTA4SR_HOME)/mlflow
            - --allowed-hosts=mlflow:5000,mlflow.tta4sr.svc:5000,localhost:*,127.0.0.1:*
          envFrom:
            - configMapRef: {name: storage}
            - secretRef: {name: s3, optional: true}
          env:
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"}  # unused worker processes
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: password}
          ports:
            - {name: http, containerPort: 5000}
          startupProbe:
            httpGet: {path: /health, port: http}
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: mlflow
  labels: {tta4sr/part: platform}
spec:
  selector: {app.kubernetes.io/name: mlflow}
  ports:
    - {name: http, port: 5000, targetPort: http}
---
# MLflow has no login, so it admits only Ray's heads, where the jobs' drivers run.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: mlflow
  labels: {tta4sr/part: platform}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: mlflow}
  ingress:
    - from:
        - podSelector:
            matchLabels: {ray.io/node-type: head}
