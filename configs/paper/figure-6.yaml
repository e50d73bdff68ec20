# The paper prints no values for this figure.
title: The share of items that TMask-R removes
backbones: [gru4rec, sasrec]
columns: [hit_at_10, ndcg_at_10]
rows:
  - Base
  - tmask_r:sigma=0.1
  - tmask_r:sigma=0.2
  - tmask_r:sigma=0.3
  - tmask_r:sigma=0.4
  - tmask_r:sigma=0.5
  - tmask_r:sigma=0.6
  - tmask_r:sigma=0.7
  - tmask_r:sigma=0.8
  - tmask_r:sigma=0.9
curve: sigma
