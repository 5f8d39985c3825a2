"""The three kinds of option: what is accumulated, how input is read, and how a state is viewed.

Each option is declared once, as a field of one of these classes. Its flag and its help follow from that.
"""

from streammetrics.options.reading import Reading
from streammetrics.options.spec import Spec
from streammetrics.options.view import View

__all__ = ["Reading", "Spec", "View"]
