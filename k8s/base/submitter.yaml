# The pod that submits a RayJob. KubeRay's default one breaks the restricted Pod Security level.
- op: add
  path: /spec/submitterPodTemplate
  value:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: ray-job-submitter
          image: tta4sr-cpu
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
