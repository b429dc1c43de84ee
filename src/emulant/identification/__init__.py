"""From logs to a state-space model, trained and chosen on its free runs."""
