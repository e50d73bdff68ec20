"""Next-item models. Importing this package does not import torch."""

# Name -> the class, as module:attribute.
BACKBONES = {
    "sasrec": "tta4sr.backbones.sasrec:SASRec",
    "gru4rec": "tta4sr.backbones.gru4rec:GRU4Rec",
}
