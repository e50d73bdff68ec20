# Changes to recipes-full.yaml with which each of Beauty's models takes under an hour of one core.
train:
  sasrec-cmr: {epochs: 100}
  sasrec-cmrsi: {epochs: 100}
  # These two train on one padded prefix per target, so an epoch costs many times as much.
  lightsans: &on_prefixes {epochs: 20, patience: 4, validate_every: 2, learning_rate: 0.003, batch_size: 1024, sizes: {window: 10}}
  fmlp: *on_prefixes
  home/gru4rec: {patience: 200}
  sports/gru4rec: {patience: 50}  # in all 500 epochs, none validates better than the tenth
llm: {title_length: 50, concurrency: 64}
