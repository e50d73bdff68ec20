"""Next-item models. Importing this package does not import torch."""

# Name -> the class, as module:attribute.
BACKBONES = {
    "sasrec": "tta4sr.backbones.sasrec:SASRec",
    "gru4rec": "tta4sr.backbones.gru4rec:GRU4Rec",
    "narm": "tta4sr.backbones.narm:NARM",
    "nextitnet": "tta4sr.backbones.nextitnet:NextItNet",
    "lightsans": "tta4sr.backbones.lightsans:LightSANs",
    "fmlp": "tta4sr.backbones.fmlp:FMLPRec",
}
# Those that `import` makes, and `train` does not.
IMPORT_ONLY = {"sasrec_pmixer": "tta4sr.backbones.pmixer:PmixerSASRec"}
