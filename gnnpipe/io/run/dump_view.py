"""The former home of `Dump`."""

from gnnpipe.io.run.dump import Dump as Dump
