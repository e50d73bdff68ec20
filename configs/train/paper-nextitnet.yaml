# The paper's recipe: tta4sr train --config configs/train/paper-nextitnet.yaml --dataset D --out M
# Its sizes and dropout are the backbone's defaults.
backbone: nextitnet
loss: ce               # a softmax over all items, as in the model's own paper
learning_rate: 0.001
batch_size: 256
history: latest        # a long history gives only its last 50 targets
average: 0             # the weights as they are
epochs: 500
# The authors' code stops on the test split. This stops on validation.
patience: 10
validate_every: 2
