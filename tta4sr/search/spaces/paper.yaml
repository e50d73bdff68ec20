# The paper's operators on the paper's grids, and nothing else.
operators:
  tmask_r:
    sigma: &ratios [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
  tnoise: # a list gives whole settings, where a mapping gives every combination
    - {low: 0.001, high: 0.005}
    - {low: 0.01, high: 0.05}
    - {low: 0.1, high: 0.5}
    - {low: 0.5, high: 1}
    - {low: 1, high: 2}
  tmask_b: {sigma: *ratios}
  mask: {ratio: *ratios}
  crop: {ratio: *ratios}
  reorder: {ratio: *ratios}
  substitute: {ratio: *ratios}
  insert: {ratio: *ratios}
  windows: {length: [2, 3, 4, 5, 6, 7, 8, 9, 10]}
  cmr: {ratio: *ratios}
  cmrsi: {ratio: *ratios}

# These are never stopped early, so that the report can draw their curves.
curves: [tmask_r, tnoise]

# Numbers of views, for the best of the paper's settings and for an operator that is chosen.
m: [1, 3, 5, 10, 15, 20]
