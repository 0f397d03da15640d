"""What a training keeps on disk: its folder and record, its cache of graphs, and the user's code."""
