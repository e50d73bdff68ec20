# The paper's recipe: tta4sr train --config configs/train/paper-gru4rec.yaml --dataset D --out M
# Its sizes and dropout are the backbone's defaults.
backbone: gru4rec
loss: bce              # one unseen negative per target
learning_rate: 0.001
batch_size: 256
history: latest        # a long history gives only its last 50 targets
average: 0             # the weights as they are
epochs: 500
patience: 0            # validation dips after epoch 30, and rises again only after 150
validate_every: 10
