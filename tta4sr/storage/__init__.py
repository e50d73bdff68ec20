"""Every input and output goes through here: single files, and folders that are replaced whole.

A location is a string: a local path or an s3:// URI.
"""

# ruff: noqa: F401

from tta4sr.storage.files import (
    all_files,
    appending,
    copy,
    digest,
    exists,
    filesystem,
    is_file,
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
    LOG,
    PARTS,
    Folder,
    Format,
    check_unchanged,
    check_version,
    copy_folder,
    list_parts,
    read_manifest,
    read_manifest_file,
    read_whole,
    stamps,
    write_manifest,
)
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
from tta4sr.storage.outputs import (
    Staging,
    WorkGuard,
    check_destination,
    check_file_destination,
    publishing,
    scratch_beside,
)
from tta4sr.storage.s3 import outlast_outages
