"""The named layer: it checks input, maps names to columns, calls the mathematics and labels the results."""
