"""Handing tensors to the rules, and stopping at a hit."""
