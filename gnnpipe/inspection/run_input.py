"""The former home of `find_source`."""

from gnnpipe.io.run.inputs import find_source as find_source
