title: Existing operators at test time, on SASRec
backbones: [sasrec]
columns: [hit_at_10, ndcg_at_10, hit_at_20, ndcg_at_20]
rows: [Base, Mask, Crop, Reorder, Substitute, Insert, Windows, CMR, CMRSI]
paper:
  beauty:
    sasrec:
      Base: [0.0584, 0.0310, 0.0914, 0.0393]
      Mask: [0.0603, 0.0317, 0.0933, 0.0401]
      Crop: [0.0533, 0.0282, 0.0822, 0.0354]
      Reorder: [0.0584, 0.0309, 0.0913, 0.0394]
      Substitute: [0.0613, 0.0329, 0.0949, 0.0413]
      Insert: [0.0578, 0.0307, 0.0905, 0.0390]
      Windows: [0.0569, 0.0304, 0.0864, 0.0378]
      CMR: [0.0563, 0.0295, 0.0893, 0.0383]
      CMRSI: [0.0585, 0.0308, 0.0931, 0.0406]
  sports:
    sasrec:
      Base: [0.0317, 0.0161, 0.0495, 0.0206]
      Mask: [0.0352, 0.0181, 0.0544, 0.0221]
      Crop: [0.0269, 0.0138, 0.0442, 0.0182]
      Reorder: [0.0320, 0.0177, 0.0494, 0.0217]
      Substitute: [0.0369, 0.0195, 0.0558, 0.0243]
      Insert: [0.0321, 0.0176, 0.0495, 0.0220]
      Windows: [0.0306, 0.0154, 0.0473, 0.0196]
      CMR: [0.0332, 0.0162, 0.0536, 0.0208]
      CMRSI: [0.0343, 0.0175, 0.0520, 0.0215]
