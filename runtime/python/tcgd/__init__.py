"""The part of tcgd that runs inside a PyTorch program. It names tensors and hands them to libtcgd."""

__all__: list[str] = []
