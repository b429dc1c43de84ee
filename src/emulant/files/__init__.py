"""Tables, and the .emu files that hold models and policies."""
