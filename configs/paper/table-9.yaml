# A row may be a policy's text. The paper gives one similarity for both datasets.
title: Strength of the augmentation
backbones: [sasrec]
columns: [hit_at_10, ndcg_at_10, similarity]
rows:
  - Base
  - tnoise:low=0.001,high=0.005
  - tnoise:low=0.01,high=0.05
  - tnoise:low=0.1,high=0.5
  - tnoise:low=0.5,high=1
  - tnoise:low=1,high=2
  - tmask_r:sigma=0.1
  - tmask_r:sigma=0.6
  - tmask_r:sigma=0.9
paper:
  beauty:
    sasrec:
      Base: [0.0584, 0.0310, ~]
      tnoise:low=0.001,high=0.005: [0.0586, 0.0311, 0.9999]
      tnoise:low=0.01,high=0.05: [0.0585, 0.0311, 0.9936]
      tnoise:low=0.1,high=0.5: [0.0627, 0.0335, 0.8559]
      tnoise:low=0.5,high=1: [0.0653, 0.0345, 0.7701]
      tnoise:low=1,high=2: [0.0618, 0.0323, 0.7055]
      tmask_r:sigma=0.1: [0.0588, 0.0311, 0.9839]
      tmask_r:sigma=0.6: [0.0646, 0.0344, 0.9308]
      tmask_r:sigma=0.9: [0.0576, 0.0308, 0.8674]
  sports:
    sasrec:
      Base: [0.0317, 0.0161, ~]
      tnoise:low=0.001,high=0.005: [0.0318, 0.0162, 0.9999]
      tnoise:low=0.01,high=0.05: [0.0319, 0.0162, 0.9936]
      tnoise:low=0.1,high=0.5: [0.0363, 0.0186, 0.8559]
      tnoise:low=0.5,high=1: [0.0422, 0.0213, 0.7701]
      tnoise:low=1,high=2: [0.0396, 0.0204, 0.7055]
      tmask_r:sigma=0.1: [0.0321, 0.0161, 0.9839]
      tmask_r:sigma=0.6: [0.0432, 0.0225, 0.9308]
      tmask_r:sigma=0.9: [0.0409, 0.0214, 0.8674]
