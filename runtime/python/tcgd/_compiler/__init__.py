"""Probes inside the code that torch.compile builds."""
