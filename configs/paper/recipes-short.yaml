# Changes to recipes-full.yaml that train each model in under twenty minutes on one fast CPU core.
train:
  all: {epochs: 100}
  gru4rec: {epochs: 300}
  sasrec-windows: {epochs: 50}
  nextitnet: {epochs: 50}
  # These two train on one padded prefix per target, so an epoch costs many times as much.
  lightsans: &on_prefixes {epochs: 20, validate_every: 2, learning_rate: 0.003, batch_size: 1024, sizes: {window: 10}}
  fmlp: *on_prefixes
  sports/sasrec: {epochs: 60}
  sports/gru4rec: {epochs: 60}
llm: {max_users: 500, title_length: 36, max_tokens: 12, concurrency: 16}
