"""What runs in the ranks of `%%ray`. It is pickled by value, by the rules of `shipped`."""

import sys

from ray import cloudpickle

cloudpickle.register_pickle_by_value(sys.modules[__name__])
