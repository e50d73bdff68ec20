"""Work over a whole dataset or log, cut into shards of users.

A job is plain data that the driver plans without torch. Its worker loads the model and runs it.
"""
