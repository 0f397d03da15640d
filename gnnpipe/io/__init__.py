"""Reading and writing files. Nothing here is public API."""
