# The rows that the tables name. Of several `settings`, the best on validation N@10 is tested.
#   like     start from the policy that was chosen for another method
#   trained  use a model that was trained with this augmentation, never released weights
#   sweep    use the policy that `tta4sr sweep` chooses, or without `with_log` its views alone
Base: {}
Mask:
  operator: mask
  settings: &ratios [ratio=0.1, ratio=0.2, ratio=0.3, ratio=0.4, ratio=0.5, ratio=0.6, ratio=0.7, ratio=0.8, ratio=0.9]
Crop: {operator: crop, settings: *ratios}
Reorder: {operator: reorder, settings: *ratios}
Substitute: {operator: substitute, settings: *ratios}
Insert: {operator: insert, settings: *ratios}
CMR: {operator: cmr, settings: *ratios}
CMRSI: {operator: cmrsi, settings: *ratios}
Windows:
  operator: windows
  settings: [length=2, length=3, length=4, length=5, length=6, length=7, length=8, length=9, length=10]
TNoise:
  operator: tnoise
  settings: ["low=0.001,high=0.005", "low=0.01,high=0.05", "low=0.1,high=0.5", "low=0.5,high=1", "low=1,high=2"]
TMask-B:
  operator: tmask_b
  settings: &sigmas [sigma=0.1, sigma=0.2, sigma=0.3, sigma=0.4, sigma=0.5, sigma=0.6, sigma=0.7, sigma=0.8, sigma=0.9]
TMask-R: {operator: tmask_r, settings: *sigmas}

Mask-KF: {like: Mask, settings: [positions=key_first]}
Mask-NKF: {like: Mask, settings: [positions=non_key_first]}
Mask-FR:
  like: Mask
  settings: &proportions
    - positions=fixed,proportion=0.05
    - positions=fixed,proportion=0.1
    - positions=fixed,proportion=0.15
    - positions=fixed,proportion=0.2
    - positions=fixed,proportion=0.25
    - positions=fixed,proportion=0.3
    - positions=fixed,proportion=0.35
    - positions=fixed,proportion=0.4
    - positions=fixed,proportion=0.45
    - positions=fixed,proportion=0.5
    - positions=fixed,proportion=0.55
    - positions=fixed,proportion=0.6
    - positions=fixed,proportion=0.65
    - positions=fixed,proportion=0.7
    - positions=fixed,proportion=0.75
    - positions=fixed,proportion=0.8
    - positions=fixed,proportion=0.85
    - positions=fixed,proportion=0.9
    - positions=fixed,proportion=0.95
Substitute-KF: {like: Substitute, settings: [positions=key_first]}
Substitute-NKF: {like: Substitute, settings: [positions=non_key_first]}
Substitute-FR: {like: Substitute, settings: *proportions}

Trained without augmentation: {trained: none}
Trained with Windows: {trained: windows}
Trained with CMR: {trained: cmr}
Trained with CMRSI: {trained: cmrsi}
CL4SRec: {trained: cl4srec}
CL4SRec + TMask-R: {trained: cl4srec, operator: tmask_r, settings: *sigmas}
Our best views, no log: {sweep: true, with_log: false}
Our best policy: {sweep: true}
