"""The HTML report: one file with no script, whose size does not depend on the number of rows or groups."""

from streammetrics.errors import needing

with needing("report"):
    from streammetrics.output.report.page import as_html

__all__ = ["as_html"]
