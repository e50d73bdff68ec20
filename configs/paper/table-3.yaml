title: Similarity between augmented and original data
backbones: [sasrec, gru4rec]
columns: [similarity]
rows: [Mask, Substitute, Reorder, CMRSI, CMR, Insert, Windows, Crop]
paper:
  beauty:
    sasrec:
      Mask: [0.9969]
      Substitute: [0.9786]
      Reorder: [0.9931]
      CMRSI: [0.9643]
      CMR: [0.9627]
      Insert: [0.9276]
      Windows: [0.9125]
      Crop: [0.9044]
    gru4rec:
      Mask: [0.9519]
      Substitute: [0.9232]
      Reorder: [0.8775]
      CMRSI: [0.8801]
      CMR: [0.8761]
      Insert: [0.7749]
      Windows: [0.7827]
      Crop: [0.7995]
  sports:
    sasrec:
      Mask: [0.9772]
      Substitute: [0.9756]
      Reorder: [0.9958]
      CMRSI: [0.9549]
      CMR: [0.9411]
      Insert: [0.9169]
      Windows: [0.9086]
      Crop: [0.8993]
    gru4rec:
      Mask: [0.8745]
      Substitute: [0.8891]
      Reorder: [0.8094]
      CMRSI: [0.8378]
      CMR: [0.8045]
      Insert: [0.7606]
      Windows: [0.7349]
      Crop: [0.7305]
