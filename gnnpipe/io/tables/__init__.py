"""Reading named columns from CSV, Parquet and torch files."""
