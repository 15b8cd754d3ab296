"""The code that runs in workers, which may not have RayLab installed.

It is pickled by value, so it may use only Ray, the standard library and its own modules, and must
import names from those modules rather than the modules themselves. Functions and classes that Ray
schedules have `_raylab` at the start of their names, by which the queue knows to hide them.
"""

import sys

from ray import cloudpickle

cloudpickle.register_pickle_by_value(sys.modules[__name__])
