"""The public API, which tcgd/__init__.py loads piece by piece."""
