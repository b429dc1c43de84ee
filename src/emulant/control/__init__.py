"""Controllers, and learning them from trials."""
