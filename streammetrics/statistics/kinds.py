"""Every kind of statistic, under the name that it has in a state file."""

from streammetrics.statistics.contract import Statistic
from streammetrics.statistics.histograms import Histogram
from streammetrics.statistics.moments import JointMoments, Moments
from streammetrics.statistics.sketches import ErrorSketch, TruthSketch
from streammetrics.statistics.sums import Fixed, Maximum, Sum
from streammetrics.statistics.worst import WorstRows

KINDS: dict[str, type[Statistic]] = {
    "sum": Sum,
    "maximum": Maximum,
    "moments": Moments,
    "joint_moments": JointMoments,
    "histogram": Histogram,
    "error_sketch": ErrorSketch,
    "truth_sketch": TruthSketch,
    "worst_rows": WorstRows,
}
FIXED_KINDS = {name: kind for name, kind in KINDS.items() if issubclass(kind, Fixed)}
