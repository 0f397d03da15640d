"""gnnpipe's own edge classifier, a network on the line graph."""
