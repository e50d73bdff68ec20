# Changes to recipes-full.yaml that train each model in about ten minutes on one CPU core.
train:
  all: {epochs: 50}
  sasrec-windows: {epochs: 30}
  narm: {epochs: 30}
  nextitnet: {epochs: 30}
  # These two train on one padded prefix per target, so an epoch costs many times as much.
  lightsans: &on_prefixes {epochs: 6, validate_every: 2, learning_rate: 0.003, batch_size: 1024, sizes: {window: 10}}
  fmlp: *on_prefixes
  sports/sasrec: {epochs: 30}
  sports/gru4rec: {epochs: 30}
llm: {max_users: 500, title_length: 36, max_tokens: 12, concurrency: 16}
