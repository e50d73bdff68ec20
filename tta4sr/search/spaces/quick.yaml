# The default space with only the operators that most often win.
operators:
  tmask_r: {sigma: [0.1, 0.3, 0.5, 0.7, 0.9]}
  tnoise: [{low: 0.01, high: 0.05}, {low: 0.1, high: 0.5}, {low: 0.5, high: 1}]
  singles: {decay: [0.5, 1, 2]}
curves: [tmask_r, tnoise]
m: [1, 5, 10]
blend: [singles, popularity, trend, cooccurrence, transitions, spectral, repeat]
replay_blend:
  - adapt
  - new_items
  - recent:half_life=1*pace
  - recent:half_life=7*pace
  - recent_cooccurrence:half_life=0.125*period
  - recent_cooccurrence:half_life=16*period
  - repeat:by=seen
  - repeat:by=count
  - repeat
