"""keenwatch: an intrusion detector that keeps learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from keenwatch.errors import KeenwatchError as KeenwatchError
    from keenwatch.estimators.combiner import BooleanCombiner as BooleanCombiner
    from keenwatch.estimators.hmm import HMM as HMM
    from keenwatch.estimators.hmm_pool import HMMPool as HMMPool
    from keenwatch.estimators.kmeans import OnlineKMeans as OnlineKMeans
    from keenwatch.estimators.learnpp import LearnPP as LearnPP
    from keenwatch.operations.detector import Detector as Detector
    from keenwatch.operations.review import label as label
    from keenwatch.operations.review import review as review
    from keenwatch.operations.review import unlabel as unlabel
    from keenwatch.readers import read as read

# Each name is imported on first use, so that a command loads only what it needs.
_MODULES = {
    "BooleanCombiner": "estimators.combiner",
    "Detector": "operations.detector",
    "HMM": "estimators.hmm",
    "HMMPool": "estimators.hmm_pool",
    "KeenwatchError": "errors",
    "LearnPP": "estimators.learnpp",
    "OnlineKMeans": "estimators.kmeans",
    "label": "operations.review",
    "read": "readers",
    "review": "operations.review",
    "unlabel": "operations.review",
}
__all__ = [*_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'keenwatch' has no attribute {name!r}")
    return getattr(import_module(f"keenwatch.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
