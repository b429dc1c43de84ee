"""The `emulant` command: parse, call, show."""
