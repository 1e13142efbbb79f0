"""`hive top`: the hive on one live screen. Looking changes nothing; a key does what its `hive` command does."""
