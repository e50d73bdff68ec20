# Serves policies/today, and swaps in each new version that the nightly job writes there.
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
      serviceAccountName: recommender
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: recommender
          image: tta4sr-cpu
          command: [tta4sr, serve]
          args:
            - --model=models/shop
            - --policy=policies/today
            - --host=0.0.0.0
            - --port=8080
            - --workers=2
            - --check-every=10
          envFrom:
            - configMapRef: {name: storage}
            - secretRef: {name: recommender, optional: true}  # keys that only read, and TTA4SR_TOKEN
          env:
            - {name: OMP_NUM_THREADS, value: "1"}  # the libraries would count the node's cores
            - {name: ORT_DISABLE_TELEMETRY, value: "1"}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:  # it downloads the policy, and compiles the kernels
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            preStop:  # until the Service has stopped sending requests here
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "2", memory: 6Gi}
            limits: {cpu: "2", memory: 6Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
# Not the jobs' account, which may write to the bucket and read the log.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: recommender
  labels: {tta4sr/part: nightly}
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
# A namespace that calls the servers needs this label.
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
