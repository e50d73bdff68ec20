{"operators": {"tmask_r": {"sigma": [0.3, 0.6]}}, "blend": ["tmask_r", "popularity", "trend", "cooccurrence", "transitions", "spectral"]}
