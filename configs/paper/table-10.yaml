# The paper does not name the policy. Its m = 10 column equals Table 9's TMask-R at 0.6.
title: Number of views
backbones: [sasrec]
columns: [hit_at_10, ndcg_at_10]
rows:
  - Base
  - tmask_r:sigma=0.6,m=5
  - tmask_r:sigma=0.6,m=7
  - tmask_r:sigma=0.6,m=9
  - tmask_r:sigma=0.6,m=10
  - tmask_r:sigma=0.6,m=11
  - tmask_r:sigma=0.6,m=13
  - tmask_r:sigma=0.6,m=15
paper:
  beauty:
    sasrec:
      Base: [0.0584, 0.0310]
      tmask_r:sigma=0.6,m=5: [0.0646, 0.0339]
      tmask_r:sigma=0.6,m=7: [0.0640, 0.0340]
      tmask_r:sigma=0.6,m=9: [0.0636, 0.0339]
      tmask_r:sigma=0.6,m=10: [0.0646, 0.0344]
      tmask_r:sigma=0.6,m=11: [0.0652, 0.0345]
      tmask_r:sigma=0.6,m=13: [0.0659, 0.0349]
      tmask_r:sigma=0.6,m=15: [0.0656, 0.0350]
  sports:
    sasrec:
      Base: [0.0317, 0.0161]
      tmask_r:sigma=0.6,m=5: [0.0418, ~]
      tmask_r:sigma=0.6,m=7: [0.0432, 0.0221]
      tmask_r:sigma=0.6,m=9: [0.0427, 0.0226]
      tmask_r:sigma=0.6,m=10: [0.0432, 0.0225]
      tmask_r:sigma=0.6,m=11: [0.0448, 0.0233]
      tmask_r:sigma=0.6,m=13: [0.0445, 0.0230]
      tmask_r:sigma=0.6,m=15: [0.0451, 0.0230]
