"""Answers from history: what happened, why, whether the record can be trusted, and how to go back."""
