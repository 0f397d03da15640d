"""The former home of `require_matplotlib`."""

from gnnpipe.report import require_matplotlib as require_matplotlib
