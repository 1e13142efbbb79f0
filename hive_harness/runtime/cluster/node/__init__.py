"""The process that does one agent's turns, or one check, on a node. It lives as long as its connection to the hive."""
