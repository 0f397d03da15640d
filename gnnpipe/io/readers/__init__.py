"""The input formats. `base` has what each provides, `formats` lists them, and `find` finds a path's events."""
