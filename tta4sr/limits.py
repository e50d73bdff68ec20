"""Stated limits, well above real use. Input past one is refused before any work starts."""

HISTORY_LENGTH = 100_000
CATALOGUE_SIZE = 20_000_000
VIEWS = 256
SEEDS = 100
POLICIES = 200
LIST_LENGTHS = 20  # values of --k
POLICY_PARTS = 64
PAIRED_ITEMS = 250_000  # a model with more is never asked about every pair of its items
PAIRED_OPAQUE_ITEMS = 100_000  # the same for a model that gives only whole rows of scores
TEXT_ITEMS = 100_000  # in a dataset whose items are compared by their text, each with each
SETTINGS = 10_000
TOP = 10_000
REPLAYED_HISTORY = 200_000_000  # events, summed over one user's requests in a period
REFRESH_MOMENTS = 100_000
VERIFY_LISTS = 10_000
LINE_LENGTH = 10_000_000  # characters in a line of a log or a list
EXPANSION = 250  # a compressed file's content over its size
ANY_EXPANSION_UP_TO = 32_000_000  # bytes of content
ONNX_BYTES = 2_000_000_000  # with its weights; one protobuf message holds little more
REQUEST_BYTES = 4_000_000  # of a body that the server reads
WORKERS = 256  # of the server
CONFIG_BYTES = 1_000_000
WIDTH = 4096
WINDOW = 4096
DEPTH = 100
TRAINING_COUNT = 1_000_000  # epochs, negatives, sequences per step
