from tests.history.conftest import repo

__all__ = ["repo"]
