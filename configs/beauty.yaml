# The paper's main comparison on Amazon Beauty, with the authors' released weights.
# The data and weights are downloaded once, or read from TTA4SR_MIRROR.
dataset: beauty
model: [sasrec-beauty, gru4rec-beauty]
tta:
  - none
  - tmask_r:sigma=0.5,m=10
  - tnoise:low=0.5,high=1,m=7,m_hidden=5
out: runs/beauty
