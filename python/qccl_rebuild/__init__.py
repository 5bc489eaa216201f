"""Compiles qccl's extension again, for the PyTorch that is installed now: `python -m qccl_rebuild`.

It is apart from `qccl`, which cannot be imported until then. It builds from sources that came in
the wheel, so it needs no checkout, and no installer's cache can hand it an old build.
"""
