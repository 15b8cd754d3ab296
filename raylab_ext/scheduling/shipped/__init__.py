"""The code that runs in workers, which may not have RayLab installed.

It is pickled by value, so it may use only Ray, the standard library, its own modules and others
that are registered for that. It must import names from those modules, never the modules themselves.
The names of the functions and classes that Ray schedules start with `_raylab`, which is how RayLab
knows to hide them from users.

Tasks are cancelled with `cancel_soon`, because `ray.cancel` can crash the broker.
"""

import sys

from ray import cloudpickle

from ...ray_internals import patches

cloudpickle.register_pickle_by_value(sys.modules[__name__])
cloudpickle.register_pickle_by_value(patches)
