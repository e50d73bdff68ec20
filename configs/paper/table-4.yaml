# The paper's key interactions are model-labelled by GPT-4.
title: Operating on key and non-key interactions
backbones: [gru4rec, sasrec]
columns: [hit_at_10, ndcg_at_10]
rows: [Base, Mask, Mask-KF, Mask-NKF, Mask-FR, Substitute, Substitute-KF, Substitute-NKF, Substitute-FR]
selectors: [influence, llm]
paper:
  beauty:
    gru4rec:
      Base: [0.0376, 0.0180]
      Mask: [0.0435, 0.0211]
      Mask-KF: [0.0330, 0.0140]
      Mask-NKF: [0.0348, 0.0168]
      Mask-FR: [0.0384, 0.0178]
      Substitute: [0.0439, 0.0209]
      Substitute-KF: [0.0347, 0.0167]
      Substitute-NKF: [0.0389, 0.0187]
      Substitute-FR: [0.0420, 0.0201]
    sasrec:
      Base: [0.0584, 0.0310]
      Mask: [0.0603, 0.0317]
      Mask-KF: [0.0537, 0.0289]
      Mask-NKF: [0.0574, 0.0305]
      Mask-FR: [0.0597, 0.0312]
      Substitute: [0.0613, 0.0329]
      Substitute-KF: [0.0561, 0.0304]
      Substitute-NKF: [0.0593, 0.0319]
      Substitute-FR: [0.0604, 0.0321]
  sports:
    gru4rec:
      Base: [0.0157, 0.0075]
      Mask: [0.0241, 0.0121]
      Mask-KF: [0.0117, 0.0057]
      Mask-NKF: [0.0160, 0.0077]
      Mask-FR: [0.0210, 0.0111]
      Substitute: [0.0252, 0.0123]
      Substitute-KF: [0.0138, 0.0068]
      Substitute-NKF: [0.0189, 0.0086]
      Substitute-FR: [0.0227, 0.0107]
    sasrec:
      Base: [0.0317, 0.0161]
      Mask: [0.0352, 0.0181]
      Mask-KF: [0.0295, 0.0142]
      Mask-NKF: [0.0323, 0.0154]
      Mask-FR: [0.0332, 0.0175]
      Substitute: [0.0369, 0.0195]
      Substitute-KF: [0.0300, 0.0153]
      Substitute-NKF: [0.0326, 0.0170]
      Substitute-FR: [0.0346, 0.0185]
