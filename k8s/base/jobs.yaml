# Apply one at a time, in this order. Paths are relative to TTA4SR_HOME in settings.yaml.
# A job that fails is tried twice more, on a new cluster, and resumes from what it had stored.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: prepare
  labels: {tta4sr/part: prepare}
spec:
  entrypoint: >-
    python pipelines/prepare.py logs/events.csv --split replay
    --out datasets/shop
  backoffLimit: 2
  shutdownAfterJobFinishes: true
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: train
  labels: {tta4sr/part: train}
spec:
  entrypoint: >-
    python pipelines/train.py --dataset datasets/shop --backbone sasrec
    --out models/shop
  backoffLimit: 2
  shutdownAfterJobFinishes: true
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
  labels: {tta4sr/part: sweep}
spec:
  entrypoint: >-
    python pipelines/sweep.py --dataset datasets/shop --model models/shop
    --out runs/sweep
  backoffLimit: 2
  shutdownAfterJobFinishes: true
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: eval
  labels: {tta4sr/part: eval}
spec:
  entrypoint: >-
    python pipelines/tta_eval.py --dataset datasets/shop --model models/shop
    --tta none --tta tmask_r:sigma=0.5,m=10 --policy runs/sweep/policy.json --out runs/eval
  backoffLimit: 2
  shutdownAfterJobFinishes: true
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: refresh
  labels: {tta4sr/part: refresh}
spec:
  entrypoint: >-
    python pipelines/refresh.py --model models/shop --policy runs/sweep/policy.json
    --input logs/events.csv --out policies/today
  backoffLimit: 2
  shutdownAfterJobFinishes: true
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: recommend
  labels: {tta4sr/part: recommend}
spec:
  entrypoint: >-
    python pipelines/recommend.py --model models/shop --policy policies/today
    --input logs/events.csv --out recommendations/top.parquet
  backoffLimit: 2
  shutdownAfterJobFinishes: true
