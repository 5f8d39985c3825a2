"""The HTML report: one file with no script, whose size does not depend on the number of rows or groups."""

import importlib.util

from streammetrics.errors import StreamMetricsError

if not all(map(importlib.util.find_spec, ("altair", "jinja2", "vl_convert"))):
    raise StreamMetricsError(
        "The HTML report needs the report extra. Install it from your copy of the source, with: "
        "pip install '/path/to/streammetrics[report]'"
    )

from streammetrics.output.report.page import as_html

__all__ = ["as_html"]
