"""Every input and output goes through here: single files, and folders that are replaced whole.

A location is a string: a local path or an s3:// URI.
"""

# ruff: noqa: F401

from tta4sr.storage.files import (
    all_files,
    appending,
    check_file_destination,
    copy,
    digest,
    exists,
    filesystem,
    list_files,
    local_copy,
    matching,
    open_binary,
    open_parquet,
    read_bytes,
    read_json,
    read_table,
    remove,
    sha256,
    write_bytes,
    write_json,
    write_table,
    writing,
)
from tta4sr.storage.folders import (
    Folder,
    Staging,
    check_destination,
    check_unchanged,
    check_version,
    copy_folder,
    publishing,
    read_manifest,
    write_manifest,
)
from tta4sr.storage.formats import LOG, PARTS, Format, list_parts
from tta4sr.storage.locations import (
    home,
    is_s3,
    is_within,
    join,
    name,
    parent,
    resolve_input,
    resolve_output,
)
from tta4sr.storage.reading import read_whole
from tta4sr.storage.s3 import outlast_outages
from tta4sr.storage.scratch import scratch_beside
from tta4sr.storage.unfinished import WorkGuard
