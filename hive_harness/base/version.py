__version__ = "0.1.0"

RPC_VERSION = 2
"""Of the calls on a runner's socket. Raise it when an operation's name, arguments or result change."""
