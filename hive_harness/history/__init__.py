"""The hive's own git repository: every change becomes a commit by whoever made it."""
