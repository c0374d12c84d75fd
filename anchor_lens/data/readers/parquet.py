"""Rows of a Parquet file."""

from anchor_lens.data.readers.limits import check_file_size, check_row_count
from anchor_lens.data.readers.rows import Row, Table
from anchor_lens.errors import AnchorLensError

# Small, because repeated values take no room in the file and their full size only shows once read.
BATCH_ROWS = 64


def read_parquet(data: bytes, origin: str) -> Table:
    import pyarrow
    import pyarrow.parquet

    rows: list[Row] = []
    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        check_row_count(file.metadata.num_rows, origin)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_file_size(sum(group.total_byte_size for group in groups), len(data), origin)
        unpacked = 0
        for batch in file.iter_batches(BATCH_ROWS):
            unpacked += batch.nbytes
            check_file_size(unpacked, len(data), origin)
            for record in batch.to_pylist():
                rows.append(Row(f"row {len(rows) + 1} of {origin}", record))
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise AnchorLensError(f"{origin} is not a readable Parquet file; it may be cut short.") from error
    return Table(rows)
