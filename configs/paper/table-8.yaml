title: More backbones
backbones: [narm, nextitnet, lightsans, fmlp]
columns: [hit_at_10, ndcg_at_10]
rows: [Base, TNoise, TMask-B, TMask-R]
paper:
  beauty:
    narm:
      Base: [0.0467, 0.0248]
      TNoise: [0.0454, 0.0245]
      TMask-B: [0.0460, 0.0247]
      TMask-R: [0.0479, 0.0252]
    nextitnet:
      Base: [0.0364, 0.0191]
      TNoise: [0.0369, 0.0192]
      TMask-B: [0.0397, 0.0207]
      TMask-R: [0.0412, 0.0208]
    lightsans:
      Base: [0.0494, 0.0274]
      TNoise: [0.0533, 0.0291]
      TMask-B: [0.0515, 0.0280]
      TMask-R: [0.0541, 0.0298]
    fmlp:
      Base: [0.0513, 0.0283]
      TNoise: [0.0530, 0.0289]
      TMask-B: [0.0526, 0.0287]
      TMask-R: [0.0576, 0.0313]
  sports:
    narm:
      Base: [0.0299, 0.0147]
      TNoise: [0.0301, 0.0148]
      TMask-B: [0.0284, 0.0137]
      TMask-R: [0.0344, 0.0178]
    nextitnet:
      Base: [0.0205, 0.0102]
      TNoise: [0.0207, 0.0103]
      TMask-B: [0.0267, 0.0137]
      TMask-R: [0.0269, 0.0140]
    lightsans:
      Base: [0.0228, 0.0122]
      TNoise: [0.0254, 0.0141]
      TMask-B: [0.0237, 0.0125]
      TMask-R: [0.0289, 0.0152]
    fmlp:
      Base: [0.0247, 0.0127]
      TNoise: [0.0256, 0.0133]
      TMask-B: [0.0281, 0.0145]
      TMask-R: [0.0319, 0.0168]
  home:
    narm:
      Base: [0.0111, 0.0055]
      TNoise: [0.0107, 0.0053]
      TMask-B: [0.0110, 0.0054]
      TMask-R: [0.0147, 0.0074]
    nextitnet:
      Base: [0.0074, 0.0036]
      TNoise: [0.0075, 0.0038]
      TMask-B: [0.0112, 0.0053]
      TMask-R: [0.0113, 0.0054]
    lightsans:
      Base: [0.0118, 0.0063]
      TNoise: [0.0135, 0.0071]
      TMask-B: [0.0127, 0.0066]
      TMask-R: [0.0136, 0.0072]
    fmlp:
      Base: [0.0141, 0.0075]
      TNoise: [0.0148, 0.0079]
      TMask-B: [0.0145, 0.0077]
      TMask-R: [0.0161, 0.0084]
  yelp:
    narm:
      Base: [0.0265, 0.0128]
      TNoise: [0.0269, 0.0130]
      TMask-B: [0.0259, 0.0127]
      TMask-R: [0.0279, 0.0136]
    nextitnet:
      Base: [0.0187, 0.0086]
      TNoise: [0.0192, 0.0089]
      TMask-B: [0.0205, 0.0095]
      TMask-R: [0.0232, 0.0111]
    lightsans:
      Base: [0.0187, 0.0089]
      TNoise: [0.0207, 0.0096]
      TMask-B: [0.0196, 0.0093]
      TMask-R: [0.0225, 0.0104]
    fmlp:
      Base: [0.0194, 0.0095]
      TNoise: [0.0205, 0.0099]
      TMask-B: [0.0209, 0.0103]
      TMask-R: [0.0234, 0.0114]
