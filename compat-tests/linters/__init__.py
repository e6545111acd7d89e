"""Checkers that are not Python packages, and are installed into the tools folder."""
