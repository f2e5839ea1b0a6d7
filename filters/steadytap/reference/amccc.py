"""AMCCC: the kernel widens with each error, so a filter that is far off still learns.

Aquino et al. 2019, doi 10.1186/s13634-019-0652-2, Eq. 30 in Eq. 11.
"""

from steadytap.reference.lms import Rule
from steadytap.reference.mccc import weight


def amccc(width: float) -> Rule:
    return lambda error, _: weight(error, abs(error) ** 2 + width**2, width)
