"""Record ONNX Runtime calls from a notebook, and find where an ONNX export leaves PyTorch.

The analysis is done by the `lineage-tui` program, which is installed with this package.
"""

from ._compare import Comparison, Difference, compare
from ._record import record

__all__ = ["Comparison", "Difference", "compare", "record"]
