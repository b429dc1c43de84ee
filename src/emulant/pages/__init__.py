"""One set of charts, for reports, notebooks and the playground."""
