# Serves the version of the model that has the alias `served`, which the nightly job moves.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: recommender
  labels: {tta4sr/part: nightly}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}  # an old server stays until a new one answers
  selector:
    matchLabels: {app.kubernetes.io/name: recommender}
  template:
    metadata:
      labels: {app.kubernetes.io/name: recommender}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: recommender
          image: tta4sr-cpu
          command: [mlflow, models, serve]
          args:
            - --model-uri=models:/shop@served
            - --env-manager=local
            - --host=0.0.0.0
            - --port=8080
            - --workers=1
          envFrom:
            - configMapRef: {name: jobs}
          env:
            - {name: OMP_NUM_THREADS, value: "1"}  # torch would count the node's cores
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:  # it downloads the model, and compiles the kernels
            httpGet: {path: /ping, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /ping, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /ping, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:  # until the Service has stopped sending requests here
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {cpu: "1", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: recommender
  labels: {tta4sr/part: nightly}
spec:
  selector: {app.kubernetes.io/name: recommender}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
# The server has no login, so a namespace that calls it needs this label.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: recommender
  labels: {tta4sr/part: nightly}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: recommender}
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels: {tta4sr/client: "true"}
