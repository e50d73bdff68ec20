# A standing cluster for `ray job submit`. Each RayJob gets a cluster of its own with this same spec.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
  labels: {tta4sr/part: cluster}
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2  # it says when a request cannot be met, and the job then fails at once
    idleTimeoutSeconds: 120
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {cpu: 500m, memory: 512Mi}
    volumeMounts:
      - {name: kubernetes-api, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}
    securityContext: &container
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}  # the head runs drivers, and no workers
    template:
      spec:
        serviceAccountName: tta4sr
        # KubeRay lets this account patch every pod of the namespace. Jobs run in the container
        # `ray`, so only the autoscaler's container gets the token.
        automountServiceAccountToken: false
        volumes:
          - name: kubernetes-api
            projected:
              sources:
                - serviceAccountToken: {path: token}
                - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
        securityContext: &pod
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        enableServiceLinks: false
        containers:
          - name: ray
            image: tta4sr-cpu
            envFrom: &settings
              - configMapRef: {name: storage}
              - configMapRef: {name: jobs}
              - secretRef: {name: s3, optional: true}
            resources:  # `prepare`, `refresh` and `recommend` hold the log here: docs/kubernetes.md
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            readinessProbe: &ready
              httpGet: {path: /api/healthz, port: 52365}
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: 10
            livenessProbe: &alive
              httpGet: {path: /api/healthz, port: 52365}
              initialDelaySeconds: 30
              timeoutSeconds: 5
              failureThreshold: 30
            securityContext: *container
  workerGroupSpecs:
    - groupName: cpu
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: tta4sr
          automountServiceAccountToken: false
          securityContext: *pod
          enableServiceLinks: false
          containers:
            - name: ray
              image: tta4sr-cpu
              envFrom: *settings
              resources:
                requests: {cpu: "4", memory: 12Gi}
                limits: {cpu: "4", memory: 12Gi}
              readinessProbe: *ready
              livenessProbe: *alive
              securityContext: *container
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: tta4sr
          automountServiceAccountToken: false
          securityContext: *pod
          enableServiceLinks: false
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: tta4sr-cuda
              envFrom: *settings
              resources:
                requests: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "3", memory: 12Gi, nvidia.com/gpu: "1"}
              readinessProbe: *ready
              livenessProbe: *alive
              securityContext: *container
