"""Worked examples. They use the public interface alone, so each can be copied as a start."""
