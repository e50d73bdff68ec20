"""How an index file names its columns."""

import numpy as np
import pyarrow.parquet as pq

from tests import generated
from tta4sr.core.sequences import Sequences
from tta4sr.parts.evidence.index import Index
from tta4sr.policy.text import Policy

SHORT_NAMES = {
    "popularity/count": "count",
    "trend/count": "late_count",
    "spectral/factors": "factors",
    "cooccurrence/neighbours": "neighbours",
    "cooccurrence/strengths": "neighbour_strengths",
    "transitions/neighbours": "successors",
    "transitions/strengths": "successor_strengths",
}


def test_new_files_have_full_names_and_older_files_with_short_ones_still_open(tmp_path):
    new, old, copy = (str(tmp_path / name) for name in ("new", "old", "copy"))
    index = generated.index(Sequences.from_lists([[0, 1, 2], [2, 3]]), 5)
    index.write(new)
    table = pq.read_table(new)
    assert set(table.column_names) == {"item_id", *SHORT_NAMES}
    renamed = table.rename_columns(SHORT_NAMES)
    pq.write_table(renamed.replace_schema_metadata(table.schema.metadata), old)
    for file in new, old:
        np.testing.assert_equal(Index.read(file).tables, index.tables)
        Index.read(file).only(Policy.parse("transitions").sources).write(copy)
        np.testing.assert_equal(
            Index.read(copy).tables, {"transitions": index.tables["transitions"]}
        )
