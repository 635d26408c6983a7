"""The `mixzoo` command."""

from mixzoo.cli.app import main

__all__ = ["main"]
