//! Journals of Arrow batches, from memory to Parquet in object storage.
