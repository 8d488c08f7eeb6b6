"""Reading Parquet files, which store a repeated value once and so can unpack to far more."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hanse.core.errors import InputError
from hanse.data import limits
from hanse.data.formats import frames
from hanse.data.sheet import Sheet

_NUMBER_BYTES = 8
_BATCH_BYTES = 2**28  # At most this much is unpacked at once, only to be measured.


def read(path: Path) -> Sheet:
    """Read a table, with its text as indices into dictionaries wherever Arrow can do that."""
    try:
        metadata = pq.read_metadata(path)
        _check_counts(path, metadata)
        texts = [
            leaf
            for leaf in range(metadata.num_columns)
            if metadata.schema.column(leaf).physical_type == "BYTE_ARRAY"
        ]
        indexed = [leaf for leaf in texts if _reads_as_dictionary(metadata, leaf)]
        _check_in_batches(path, metadata, [leaf for leaf in texts if leaf not in indexed])
        with pq.ParquetFile(path, read_dictionary=indexed) as file:
            # Arrow 21 cannot read lists of dictionaries from several row groups at once.
            groups = list(map(file.read_row_group, range(metadata.num_row_groups)))
            table = pa.concat_tables(groups or [file.schema_arrow.empty_table()])
        size = sum(_unpacked_bytes(chunk) for column in table.columns for chunk in column.chunks)
        limits.check_unpacked(path, size)
        limits.check_size(path, size)
        return frames.from_arrow(str(path), table)
    except pa.ArrowException as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from None


def _check_counts(path: Path, metadata: pq.FileMetaData) -> None:
    """Check what the file says of itself. A column of lists has more values than rows."""
    limits.check_shape(path, metadata.num_rows, metadata.num_columns)
    values = pages = unpacked = wide = 0
    for leaf in range(metadata.num_columns):
        length = metadata.schema.column(leaf).length or 0  # Only fixed-width types have one.
        for chunk in _chunks(metadata, leaf):
            values += chunk.num_values
            pages += chunk.total_uncompressed_size
            unpacked += chunk.num_values * max(length, _NUMBER_BYTES)
            wide += chunk.num_values * max(length - _NUMBER_BYTES, 0)
    limits.check_values(path, values)
    limits.check_size(path, max(pages, wide))
    limits.check_unpacked(path, max(pages, unpacked))


def _reads_as_dictionary(metadata: pq.FileMetaData, leaf: int) -> bool:
    encodings = {name for chunk in _chunks(metadata, leaf) for name in chunk.encodings}
    is_plain_text = metadata.schema.column(leaf).logical_type.type in ("STRING", "NONE")
    return is_plain_text and not any(name.startswith("DELTA") for name in encodings)


def _check_in_batches(path: Path, metadata: pq.FileMetaData, leaves: list[int]) -> None:
    """Measure text that can only be read in full. No value is longer than its column's pages."""
    size = 0
    with pq.ParquetFile(path) as file:
        for leaf in leaves:
            for group, chunk in enumerate(_chunks(metadata, leaf)):
                rows = max(_BATCH_BYTES // max(chunk.total_uncompressed_size, 1), 1)
                for batch in file.iter_batches(rows, [group], [chunk.path_in_schema]):
                    size += batch.nbytes
                    limits.check_unpacked(path, size)
                    limits.check_size(path, size)


def _chunks(metadata: pq.FileMetaData, leaf: int) -> Iterator[pq.ColumnChunkMetaData]:
    return (metadata.row_group(group).column(leaf) for group in range(metadata.num_row_groups))


def _unpacked_bytes(cells: pa.Array) -> int:
    """Count the bytes of text that an array's dictionaries stand for."""
    if isinstance(cells.type, pa.BaseExtensionType):
        return _unpacked_bytes(cells.storage)
    if pa.types.is_dictionary(cells.type):
        if pa.types.is_primitive(cells.type.value_type):
            return 0
        return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
    if pa.types.is_struct(cells.type):
        return sum(map(_unpacked_bytes, cells.flatten()))
    return _unpacked_bytes(cells.values) if pa.types.is_nested(cells.type) else 0
