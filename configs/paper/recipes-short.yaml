# Changes to recipes-full.yaml that train each model in under an hour on one CPU core.
train:
  sasrec: {epochs: 100}
  sasrec-windows: {epochs: 50}
  sasrec-cl4srec: {epochs: 240}
  gru4rec: {epochs: 300}
  gru4rec-cl4srec: {learning_rate: 0.003, epochs: 200, patience: 50}
  # These two train on one padded prefix per target, so an epoch costs many times as much.
  lightsans: &on_prefixes {epochs: 20, patience: 4, validate_every: 2, learning_rate: 0.003, batch_size: 1024, sizes: {window: 10}}
  fmlp: *on_prefixes
  sports/sasrec: {epochs: 60}
  sports/gru4rec: {epochs: 60}
llm: {max_users: 500, title_length: 36, max_tokens: 12, concurrency: 16}
