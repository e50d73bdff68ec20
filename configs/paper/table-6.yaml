title: The dataset
columns: [users, items, interactions, mean_length, sparsity]
statistics:
  beauty: [22363, 12101, 198502, 8.9, 0.9992]
  sports: [35958, 18357, 296337, 8.3, 0.9995]  # the paper's typo; its file has 35,598 users
  home: [66519, 28237, 551682, 8.3, 0.9997]
  yelp: [213170, 94304, 3277392, 15.4, 0.9998]
