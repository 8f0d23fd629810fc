"""One reader for each file format, and the signatures with which binary files start."""

ZIP_SIGNATURE = b"PK\x03\x04"
PARQUET_SIGNATURE = b"PAR1\x15"
NPY_SIGNATURE = b"\x93NUMPY"
