"""The HTML report: one offline file, whose size is bounded whatever the number of rows or groups."""

from streammetrics.errors import needing

with needing("report"):
    from streammetrics.output.report.page import as_html

__all__ = ["as_html"]
