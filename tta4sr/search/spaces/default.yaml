# The paper's operators on the paper's grids, blends of views, and blends with evidence.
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
  singles: {decay: [0, 0.5, 1, 2, 4]}
  prefix:
  reversed:
  session: {pause: [30m, 1d, 7d]} # these two need a log with times
  tmask_age: {sigma: [0.3, 0.6, 0.9], power: [0.5]}

# These are never stopped early, so that the report can draw their curves.
curves: [tmask_r]

# Numbers of views, for the best of the paper's settings and for an operator that is chosen.
m: [1, 3, 5, 10]

# Parts that need only the model. Their weights are tuned together, beside the model's own scores.
# A bare operator name stands for its best setting above.
model_blend:
  - tmask_r
  - singles
  - prefix
  - reversed
  - forward:decay=0.5
  - forward:decay=2
  - backward:decay=0.5
  - backward:decay=2
  - similar
  - cosine:of=embedding,decay=0.5
  - cosine:of=embedding,decay=2
  - cosine:of=embedding,decay=0.5,whiten=0.5
  - cosine:of=embedding,decay=2,whiten=0.5
  - cosine:of=state,decay=0.5
  - cosine:of=state,decay=2
  - cosine:of=state,decay=0.5,whiten=0.5
  - prior:of=probability
  - prior:of=logit
  - prior:of=norm
  - prior:of=normaliser
  - prior:of=itself

# Evidence from the log. It is tuned alone, and with those of the parts above that earned a weight.
blend:
  - popularity
  - trend
  - neighbour_trend
  - cooccurrence
  - transitions
  - spectral:decay=0
  - spectral:decay=2
  - text:decay=0.5 # these need a table of items
  - text:decay=2
  - repeat:by=seen # these count only where seen items may be recommended
  - repeat:by=count
  - repeat
  # Parts that use kinds or times are added to the best of the rest. * stands for each kind.
  - popularity:counted=*
  - cooccurrence:kind=*,counted=*
  - repeat:kind=*
  - cooccurrence:fade=2h
  - cooccurrence:fade=3d
  - cooccurrence:fade=60d
  - popularity:fade=3d
  - repeat:fade=3d

# Under replay this takes the place of `blend`. `pace` is the log's default time between refreshes,
# and `period` the length of its validation period.
replay_blend:
  - adapt:scope=all # the model kept current. It is tuned alone, with these views, and with evidence
  - tmask_r:adapt=all
  - singles:adapt=all
  - new_items
  - recent:half_life=2*pace
  - recent:half_life=7*pace
  - recent:half_life=60*pace
  - novelty:half_life=3*pace
  - novelty:half_life=30*pace
  - recent_cooccurrence:half_life=2*pace,decay=0.5
  - recent_cooccurrence:half_life=2*pace,decay=2
  - recent_cooccurrence:half_life=16*period,decay=0.5
  - recent_cooccurrence:half_life=16*period,decay=2
  - recent_transitions:half_life=1*period
  - spectral:decay=0.5
  - spectral:decay=2
  - text:decay=0.5
  - text:decay=2
  - repeat:by=seen
  - repeat:by=count
  - repeat:decay=0.5
  - repeat:decay=2
  - recent:half_life=7*pace,counted=*
  - recent_cooccurrence:half_life=16*period,kind=*,counted=*
  - repeat:kind=*
  - recent_cooccurrence:half_life=16*period,fade=0.1*pace
  - recent_cooccurrence:half_life=16*period,fade=3*pace
  - recent_cooccurrence:half_life=16*period,fade=60*pace
  - recent:half_life=2*pace,fade=3*pace
  - recent:half_life=60*pace,fade=3*pace
  - recent:half_life=2*pace,fade=30*pace
  - recent:half_life=60*pace,fade=30*pace
  - repeat:fade=0.1*pace
  - repeat:fade=3*pace
