"""A local page of lessons and a sandbox. The browser only draws: every number comes from the library."""
