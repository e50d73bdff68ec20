title: Existing operators at test time, on GRU4Rec
backbones: [gru4rec]
columns: [hit_at_10, ndcg_at_10, hit_at_20, ndcg_at_20]
rows: [Base, Mask, Crop, Reorder, Substitute, Insert, Windows, CMR, CMRSI]
paper:
  beauty:
    gru4rec:
      Base: [0.0376, 0.0180, 0.0652, 0.0249]
      Mask: [0.0435, 0.0211, 0.0691, 0.0284]
      Crop: [0.0387, 0.0192, 0.0623, 0.0259]
      Reorder: [0.0400, 0.0194, 0.0668, 0.0262]
      Substitute: [0.0439, 0.0209, 0.0723, 0.0281]
      Insert: [0.0394, 0.0188, 0.0679, 0.0260]
      Windows: [0.0359, 0.0179, 0.0577, 0.0234]
      CMR: [0.0398, 0.0191, 0.0660, 0.0265]
      CMRSI: [0.0413, 0.0202, 0.0683, 0.0274]
  sports:
    gru4rec:
      Base: [0.0157, 0.0075, 0.0291, 0.0108]
      Mask: [0.0241, 0.0121, 0.0416, 0.0164]
      Crop: [0.0232, 0.0109, 0.0392, 0.0149]
      Reorder: [0.0197, 0.0093, 0.0348, 0.0131]
      Substitute: [0.0252, 0.0123, 0.0426, 0.0166]
      Insert: [0.0206, 0.0098, 0.0361, 0.0137]
      Windows: [0.0226, 0.0106, 0.0389, 0.0147]
      CMR: [0.0215, 0.0105, 0.0371, 0.0146]
      CMRSI: [0.0228, 0.0115, 0.0396, 0.0156]
