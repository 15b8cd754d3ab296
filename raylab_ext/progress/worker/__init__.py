"""How workers tell a kernel how far they have come.

Workers may not have RayLab, so this package is pickled by value. It may use only Ray, the standard
library, its own modules and those that are registered here, and must import names from those of
RayLab, never the modules themselves. Each unpickling gives a function new globals, so they can hold
no state.
"""

import sys

from ray import cloudpickle

from ...channel import records
from ...ray_internals import patches
from ...ray_internals.libraries import ranks
from ...ray_internals.worker import reporting, store
from .. import series

for _module in (sys.modules[__name__], patches, ranks, records, reporting, series, store):
    cloudpickle.register_pickle_by_value(_module)
