"""The input formats. `source` has what each provides, `formats` lists them, and `find` finds a path's events."""
