"""Looking into a finished run: its dumps, and parts of it run again. Private, but for `load_dump`."""
