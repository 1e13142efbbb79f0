"""Decide each tool call of an agent: the built-in rules, the policy files, and the operator's approval."""
