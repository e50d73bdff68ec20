apiVersion: v1
kind: ConfigMap
metadata:
  name: storage
  labels: {tta4sr/part: platform}
data:
  TTA4SR_HOME: s3://my-bucket/tta4sr  # relative inputs and outputs, and MLflow's artifacts
  AWS_DEFAULT_REGION: us-east-1
  # AWS_ENDPOINT_URL: https://s3.example.com  # for a store other than AWS's
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: jobs
  labels: {tta4sr/part: platform}
data:
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_HTTP_REQUEST_TIMEOUT: "300"  # seconds, for the upload of a large index
  MLFLOW_DISABLE_TELEMETRY: "true"
  ORT_DISABLE_TELEMETRY: "1"
  RAY_USAGE_STATS_ENABLED: "0"
