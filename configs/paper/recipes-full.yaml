# How `tta4sr reproduce` trains, labels and sweeps what is missing: the paper's recipe.
train:
  # Options of `tta4sr train`. A model gets those of `all`, then BACKBONE, BACKBONE-AUGMENT and
  # DATASET/BACKBONE. Sizes go under `sizes`.
  all:
    loss: bce
    learning_rate: 0.001
    batch_size: 256
    history: latest
    average: 0
    epochs: 500
    patience: 50
    validate_every: 10
  gru4rec: {patience: 0}  # its validation figure dips for a hundred epochs before it rises
  gru4rec-cl4srec: {patience: 50}
  # The paper runs the code of these three models' own authors, which has a softmax over all items.
  narm: &softmax {loss: ce, patience: 10, validate_every: 2}
  nextitnet: *softmax
  lightsans: *softmax
llm: {}          # options of `tta4sr keys`
space: default   # of `tta4sr sweep`
