"""How workers tell a kernel how far they have come.

Workers may not have RayLab, so this package is pickled by value. It may use only Ray, the standard
library, its own modules and the two that are registered here, and must import names from those of
RayLab, never the modules themselves. Each unpickling gives a function new globals, so they can hold
no state.
"""

import sys

from ray import cloudpickle

from ...ray_internals import patches
from ...ray_internals.libraries import ranks
from ...ray_internals.worker import reporting, store
from .. import series

cloudpickle.register_pickle_by_value(sys.modules[__name__])
cloudpickle.register_pickle_by_value(series)
cloudpickle.register_pickle_by_value(store)
cloudpickle.register_pickle_by_value(reporting)
cloudpickle.register_pickle_by_value(patches)
cloudpickle.register_pickle_by_value(ranks)
